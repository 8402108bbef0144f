"""Users' models, for the benchmarks and the tests."""

from types import SimpleNamespace

import sympy as sp
from sympy.physics import mechanics

import symkern as sk
from symkern import symbolic as sy
from symkern.symbolic.primitives.indexing import Assemble, Window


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


# The texts below are generic over a library, which has what SYMPY has.
SYMPY = SimpleNamespace(
    sin=sp.sin,
    cos=sp.cos,
    exp=sp.exp,
    max=sp.Max,
    where=lambda condition, a, b: sp.Piecewise((a, condition), (b, True)),
    matrix=sp.Matrix,
    cross=lambda a, b: a.cross(b),
)

# One step each, from x and y to the next x.
LOOPS = {
    "Piecewise": lambda lib, x, y: lib.where(x > y, x / 2, 3 * x + 1),
    "Max": lambda lib, x, y: x + lib.max(x * y - 1, 0),
    "Euler's method": lambda lib, x, y: x + 0.01 * (y * x - x**3),
    "Newton's method": lambda lib, x, y: x - (x * lib.exp(x) - y) / ((1 + x) * lib.exp(x)),
    "running product": lambda lib, x, y: x * y,
}


def loop(lib, kind, steps, x, y):
    for _ in range(steps):
        x = LOOPS[kind](lib, x, y)
    return x


def loop_definition(kind, steps):
    return sk.define("(),()->()", name="loop")(lambda x, y: loop(SYMPY, kind, steps, x, y))


# Each link of a seven-joint arm: the sine of its twist, its origin in the frame before, its mass,
# its centre of mass, and its principal moments of inertia.
ARM = [
    (0, (0, 0, 0.333), 4.97, (0.004, 0.002, -0.048), (0.703, 0.707, 0.009)),
    (-1, (0, 0, 0), 0.65, (-0.003, -0.029, 0.003), (0.008, 0.028, 0.026)),
    (1, (0, -0.316, 0), 3.23, (0.028, 0.039, -0.067), (0.037, 0.036, 0.011)),
    (1, (0.0825, 0, 0), 3.59, (-0.053, 0.104, 0.027), (0.026, 0.02, 0.028)),
    (-1, (-0.0825, 0.384, 0), 1.23, (-0.012, 0.041, -0.038), (0.036, 0.029, 0.009)),
    (1, (0, 0, 0), 1.67, (0.06, -0.014, -0.011), (0.002, 0.004, 0.005)),
    (1, (0.088, 0, 0), 0.74, (0.011, -0.004, 0.062), (0.013, 0.01, 0.005)),
]


def newton_euler(lib, q, dq, ddq):
    """The arm's joint torques, by the recursive algorithm."""
    matrix, cross = lib.matrix, lib.cross
    z, rest = matrix([0, 0, 1]), matrix([0, 0, 0])
    w, dw, a, links = rest, rest, matrix([0, 0, 9.81]), []
    for joint, (twist, origin, mass, centre, (ix, iy, iz)) in enumerate(ARM):
        s, c, flat = lib.sin(q[joint]), lib.cos(q[joint]), 1 - abs(twist)
        R = matrix([[c, -s, 0], [s * flat, c * flat, -twist], [s * twist, c * twist, flat]])
        p, r = matrix(list(origin)), matrix(list(centre))
        inertia = matrix([[ix, 0, 0], [0, iy, 0], [0, 0, iz]])
        a = R.T @ (a + cross(dw, p) + cross(w, cross(w, p)))
        carried, own = R.T @ w, z * dq[joint]
        w, dw = carried + own, R.T @ dw + cross(carried, own) + z * ddq[joint]
        force = (a + cross(dw, r) + cross(w, cross(w, r))) * mass
        links.append((R, p, force, inertia @ dw + cross(w, inertia @ w) + cross(r, force)))
    f, n, torques = rest, rest, []
    for R, p, force, moment in reversed(links):
        f, n = f + force, n + moment
        torques.append(n[2])
        f = R @ f
        n = R @ n + cross(p, f)
    return torques[::-1]


class Nested(list):
    """A vector or a list of rows, whose arithmetic is that of the scalars in it."""

    def __add__(self, other):
        return Nested(a + b for a, b in zip(self, other, strict=True))

    def __mul__(self, scalar):
        return Nested(a * scalar for a in self)

    def __matmul__(self, vector):
        return Nested(sum(a * b for a, b in zip(row, vector, strict=True)) for row in self)

    def cross(self, other):
        return Nested(self[i - 2] * other[i - 1] - self[i - 1] * other[i - 2] for i in range(3))

    @property
    def T(self):
        return Nested(zip(*self, strict=True))


def on_scalars(lib):
    """The library without its matrices."""
    return SimpleNamespace(**vars(lib) | {"matrix": Nested, "cross": Nested.cross})


def arm_definition(lib):
    @sk.define("(7),(7),(7)->(7)")
    def torques(q, dq, ddq):
        return sp.Matrix(newton_euler(lib, q, dq, ddq))

    return torques


def arm_motion():
    """Steps of the classical Runge-Kutta method under a sequence of torques."""

    @sk.define("(14),(7)->(14)")
    def rates(state, torques):
        q, dq, rest = list(state[:7]), list(state[7:]), [0] * 7

        def needed(ddq):
            return sp.Matrix(newton_euler(SYMPY, q, dq, ddq))

        inertia = sy.jacobian(needed, sp.Matrix(rest))
        return sy.vstack(state[7:], sy.solve(inertia, torques - needed(rest)))

    @sk.define("(14),(T,7),()->(14)")
    def motion(start, torques, h):
        def step(state, held):
            k1 = rates(state, held)
            k2 = rates(state + h / 2 * k1, held)
            k3 = rates(state + h / 2 * k2, held)
            k4 = rates(state + h * k3, held)
            return state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

        return sy.scan(step, start, torques)[0]

    return motion


def arithmetic_in(program):
    """The number of operations, less those that read an input's entry or assemble an output."""
    return sum(
        not (isinstance(primitive, Window) and operands[0] in program.inputs)
        and not (isinstance(primitive, Assemble) and target in program.outputs)
        for target, primitive, operands in program.statements
    )
