"""Jinja templates of Cython for the primitives, and the C headers that they build on."""
