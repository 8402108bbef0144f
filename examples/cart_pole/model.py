"""A pole on a cart. The state is its place, the pole's angle from upright, and their rates."""

import sympy as sp

import symkern as sk
from symkern import symbolic as sy

CART, BOB, LENGTH, GRAVITY = 1.0, 0.2, 0.5, 9.81


def rates(state, force):
    _, angle, speed, spin = state
    sin, cos = sp.sin(angle), sp.cos(angle)
    push = (force + BOB * sin * (LENGTH * spin**2 - GRAVITY * cos)) / (CART + BOB * sin**2)
    return sp.Matrix([speed, spin, push, (GRAVITY * sin - push * cos) / LENGTH])


@sk.define("(4),()->(4)", outputs=["next"])
def step(state, force, *, dt=0.02):
    """One step of the classical Runge-Kutta method, under a constant force."""
    k1 = rates(state, force)
    k2 = rates(state + dt / 2 * k1, force)
    k3 = rates(state + dt / 2 * k2, force)
    k4 = rates(state + dt * k3, force)
    return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


@sk.define("(4,4),(4)->(4)", outputs=["gain"], modes=["forward"])
def regulator(A, B):
    """The gain K for which u = -K x minimises the sum of ‖x‖² + u², where x becomes A x + B u."""

    def gain(P):
        return A.T * P * B / (1 + B.dot(P * B))

    def riccati(P):
        """In Joseph's form, in which rounding errors die out."""
        K = gain(P)
        closed = A - B * K.T
        return sp.eye(4) + K * K.T + closed.T * P * closed

    return gain(sy.fixed_point(riccati, sp.eye(4), tol=1e-10, max_steps=5000))
