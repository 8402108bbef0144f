"""The ``symkern`` command."""
