"""Standalone C for one item, from the same Plans, routines and headers as the kernels."""
