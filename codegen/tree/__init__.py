"""Kernel code as a small tree, with passes over it and a printer."""
