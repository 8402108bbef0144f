"""Plans, emits, compiles and caches kernels."""
