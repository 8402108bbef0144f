"""Spells a Plan as Cython."""
