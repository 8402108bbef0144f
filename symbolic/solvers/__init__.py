"""Iterative methods, written in the language on its two loops."""
