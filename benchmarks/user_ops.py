"""Users' own ops, value and Jacobian, against CasADi's compiled C and jitted JAX."""

import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import harness  # isort: skip
import casadi
import jax
import jax.numpy as jnp
import models
import numpy as np
import sympy as sp

import symkern as sk
from symkern import symbolic as sy

ITEMS = 10_000
CASADI_FUNCTIONS = {"sin": casadi.sin, "cos": casadi.cos}


def plain_coefficients(xp):
    """The peers get the cheapest form, which is not right at a rotation of 0."""

    def coefficients(squared):
        angle = xp.sqrt(squared)
        return xp.sin(angle) / angle, (1 - xp.cos(angle)) / squared

    return coefficients


def camera(rng):
    """A definition, the same function of a flat list for each peer, and inputs."""

    def coefficients(squared):
        return (
            sy.removable(lambda s: sp.sin(sp.sqrt(s)) / sp.sqrt(s), squared),
            sy.removable(lambda s: (1 - sp.cos(sp.sqrt(s))) / s, squared),
        )

    def flat(x, coefficients):
        return models.reprojection_residual(x[:3], x[3:6], x[6:9], x[9:], coefficients)

    @sk.define("(3),(3),(3),(2)->(2)", nondiff=["observed"])
    def residual(rotation, shift, point, observed):
        return sp.Matrix(flat([*rotation, *shift, *point, *observed], coefficients))

    inputs = [rng.normal(size=(ITEMS, size)) for size in (3, 3, 3, 2)]
    inputs[1][:, 2] += 12
    return (
        residual,
        lambda x: casadi.vertcat(*flat(x, plain_coefficients(casadi))),
        lambda x: jnp.stack(flat(x, plain_coefficients(jnp))),
        inputs,
    )


def pendulum(rng):
    arguments, mass_matrix, forcing = models.cart_pendulum(5)
    accelerations = mass_matrix.LUsolve(forcing)
    definition = sk.from_sympy("pendulum", arguments, accelerations)

    # The peers get the very program that symkern does, one assignment at a time.
    program = definition.program()

    def replay(functions, stack):
        def function(x):
            values = {}
            for line in program:
                if line.rhs.is_Matrix:
                    return stack([values[entry] for entry in line.rhs])
                if isinstance(line.rhs, sp.matrices.expressions.matexpr.MatrixElement):
                    values[line.lhs] = x[line.rhs.i + 6 * (line.rhs.parent.name == "u")]
                    continue
                symbols = sorted(line.rhs.free_symbols, key=str)
                operands = [values.get(each, x[12]) for each in symbols]
                values[line.lhs] = sp.lambdify(symbols, line.rhs, [functions])(*operands)
            raise AssertionError("the program ends with a matrix")

        return function

    return (
        definition,
        replay(CASADI_FUNCTIONS, lambda entries: casadi.vertcat(*entries)),
        replay({"sin": jnp.sin, "cos": jnp.cos}, jnp.stack),
        [rng.normal(size=(ITEMS, 6)), rng.normal(size=(ITEMS, 6)), rng.normal(size=ITEMS)],
    )


def arm(rng):
    """Without JAX, which takes minutes to compile it."""
    library = models.on_scalars(SimpleNamespace(sin=casadi.sin, cos=casadi.cos))

    def for_casadi(x):
        return casadi.vertcat(*models.newton_euler(library, x[:7], x[7:14], x[14:]))

    inputs = [rng.normal(size=(ITEMS, 7)) for _ in range(3)]
    return models.arm_definition(models.SYMPY), for_casadi, None, inputs


def in_casadi(function, flat, columns, folder):
    x = casadi.SX.sym("x", flat.shape[1])
    y = function(casadi.vertsplit(x))
    outputs = [y, casadi.densify(casadi.jacobian(y, x[:columns]).T)]
    mapped = casadi.Function("f", [x], outputs, {"cse": True}).map(ITEMS)
    generator = casadi.CodeGenerator("model.c")
    generator.add(mapped)
    source, library = generator.generate(f"{folder}/"), Path(folder, "model.so")
    command = ["cc", *harness.PEER_FLAGS, source, "-o", library, "-lm"]
    subprocess.run(command, check=True)
    buffer, run = casadi.external(mapped.name(), str(library)).buffer()
    results = np.empty((ITEMS, y.numel())), np.empty((ITEMS, y.numel(), columns))
    buffer.set_arg(0, memoryview(flat))
    for at, result in enumerate(results):
        buffer.set_res(at, memoryview(result))
    return lambda kept=(buffer, flat): (run(), results)[1]


def in_jax(function, flat, columns, transform):
    def both(x):
        value = function(list(x))
        return value, transform(lambda head: function([*head, *x[columns:]]))(x[:columns])

    compiled, argument = jax.jit(jax.vmap(both)), jnp.asarray(flat)
    return lambda: jax.block_until_ready(compiled(argument))


def compare(model):
    definition, for_casadi, for_jax, inputs = model(np.random.default_rng(0))
    op, flat = sk.compile(definition, dtypes=["float64"]), np.column_stack(inputs)
    rows, columns = op.jacobian(*inputs, wrt=None).array.shape[1:]

    def ours():
        jacobian = op.jacobian(*inputs, wrt=None)
        return jacobian.value, jacobian.array

    with tempfile.TemporaryDirectory() as folder:
        calls = {"symkern": ours, "CasADi": in_casadi(for_casadi, flat, columns, folder)}
        for transform in (jax.jacfwd, jax.jacrev) if for_jax else ():
            calls[transform] = in_jax(for_jax, flat, columns, transform)
        harness.require_agreement(calls)
        seconds = harness.race(calls)
    own, by_casadi, *by_jax = seconds.values()
    ratios = (f"**{min(each) / own:.1f}×**" if each else "" for each in ([by_casadi], by_jax))
    harness.print_row(model.__name__, f"{rows}×{columns}", f"{1e9 * own / ITEMS:.0f}", *ratios)


if __name__ == "__main__":
    harness.print_header("model", "Jacobian", "ns an item", "against CasADi", "against JAX")
    compare(camera)
    compare(pendulum)
    compare(arm)
