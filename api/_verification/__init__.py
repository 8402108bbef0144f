"""Checks kernels against the symbolic derivative, and that against differences."""
