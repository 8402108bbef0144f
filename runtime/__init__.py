"""Loads compiled kernels and runs them behind one op interface. It needs NumPy alone."""
