"""One source serves single and double precision, since translating it is most of a build."""

from typing import NamedTuple


class ByPrecision(NamedTuple):
    """A constant that the C compiler picks. As text, it is the Cython for that."""

    single: float
    double: float

    def __str__(self) -> str:
        return f"({self.single!r} if SINGLE else {self.double!r})"
