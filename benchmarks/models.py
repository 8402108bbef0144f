"""Users' models, for the benchmarks and the tests."""

import sympy as sp
from sympy.physics import mechanics

import symkern as sk


def cart_pendulum(links):
    """The arguments, mass matrix and forcing of a pendulum on a cart, by Kane's method."""
    q, u = (mechanics.dynamicsymbols(f"{name}:{links + 1}") for name in "qu")
    force, time = mechanics.dynamicsymbols("f"), mechanics.dynamicsymbols._t
    mass, length, gravity = 1, sp.Rational(1, links), sp.Rational(981, 100)

    ground, origin = mechanics.ReferenceFrame("N"), mechanics.Point("O")
    origin.set_vel(ground, 0)
    joint = origin.locatenew("P0", q[0] * ground.x)
    joint.set_vel(ground, u[0] * ground.x)
    bodies, loads = [mechanics.Particle("cart", joint, mass)], [(joint, force * ground.x)]
    for link in range(1, links + 1):
        frame = ground.orientnew(f"B{link}", "Axis", [q[link], ground.z])
        frame.set_ang_vel(ground, u[link] * ground.z)
        tip = joint.locatenew(f"P{link}", length * frame.x)
        tip.v2pt_theory(joint, ground, frame)
        bodies.append(mechanics.Particle(f"bob{link}", tip, mass))
        loads.append((tip, -mass * gravity * ground.y))
        joint = tip

    kinematics = [angle.diff(time) - rate for angle, rate in zip(q, u, strict=True)]
    method = mechanics.KanesMethod(ground, q_ind=q, u_ind=u, kd_eqs=kinematics)
    method.kanes_equations(bodies, loads)
    return {"q": q, "u": u, "f": force}, method.mass_matrix, method.forcing


def matrix_iteration(steps):
    """Newton and Schulz's coupled iteration for the square root of a matrix near I."""

    @sk.define("(n,n)->(n,n)", sizes=[{"n": 4}], domain={"A": (-0.05, 0.05)})
    def root(A):
        identity = sp.Identity(A.rows)
        Y, Z = identity + A, identity
        for _ in range(steps):
            T = (3 * identity - Z * Y) / 2
            Y, Z = Y * T, T * Z
        return Y

    return root


def scalar_recurrence(steps):
    """A symplectic integrator, unrolled: a small DAG whose tree doubles with every step."""
    angle, rate, step = sp.symbols("angle rate step")
    q, p = angle, rate
    for _ in range(steps):
        p = sp.Add(p, -step * sp.sin(q, evaluate=False), evaluate=False)
        q = sp.Add(q, sp.Mul(step, p, evaluate=False), evaluate=False)
    return sk.from_sympy("swing", [angle, rate, step], (q, p), domain={"step": (0.001, 0.01)})


def reprojection_residual(rotation, shift, point, observed, coefficients):
    """Written once for SymPy, JAX and CasADi, on lists of scalars.

    `coefficients` gives sin θ/θ and (1 - cos θ)/θ² from θ², for Rodrigues' formula.
    """

    def cross(a, b):
        return [a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3] for i in range(3)]

    a, b = coefficients(sum(each * each for each in rotation))
    once = cross(rotation, point)
    twice = cross(rotation, once)
    seen = [point[i] + a * once[i] + b * twice[i] + shift[i] for i in range(3)]
    return [seen[i] / seen[2] - observed[i] for i in range(2)]
