"""The functions of ``symkern.symbolic``, which definitions use beside SymPy's own."""
