"""The name by which the pickles of earlier releases find ``restore``."""

from symkern.runtime.op import restore

__all__ = ["restore"]
