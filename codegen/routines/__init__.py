"""The routines, a family to a file: what each keeps and costs, and which primitives it serves."""
