"""The built-in ops. ``pip install`` and ``symkern build`` generate the rest of this folder."""

from symkern.runtime.package import attach as _attach

__all__, __getattr__, __dir__ = _attach(__name__, __file__)
