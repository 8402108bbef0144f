"""What a call asks for, whatever its arrays are."""

from typing import NamedTuple

from symkern.core.interface import Mode


class Sparse(NamedTuple):
    """A whole batch's Jacobian or Hessian as the entries of one sparse matrix."""

    output: int
    widths: tuple[int, ...]
    """Of the runs of unknowns that an item depends on."""
    entries: tuple[int, ...]
    """How many each result has."""
    squared: bool = False
    """Whether the results are rᵀr, rᵀJ and JᵀJ."""


class Request(NamedTuple):
    """Its results are the outputs, if it asks for them, and then the derivatives."""

    mode: Mode
    with_value: bool = False
    is_matrix: bool = False
    """Whether the mode runs on every unit seed, for a Jacobian or, with the hvp, a Hessian."""
    either_way: bool = False
    """Whether a Jacobian may take the jvp in place of the vjp."""
    retains: bool = False
    """Whether a last result holds the intermediate values, for derivatives that come later."""
    wanted: tuple[int, ...] = ()
    """The inputs that `wrt` names."""
    sparse: Sparse | None = None

    @property
    def is_jacobian(self) -> bool:
        return self.is_matrix and self.mode is not Mode.HVP

    @property
    def name(self) -> str:
        """As ``explain`` takes it."""
        return "jacobian" if self.is_jacobian else "hessian" if self.is_matrix else self.mode.value


VALUE = Request(Mode.FORWARD, with_value=True)
RETAINED_VALUE = VALUE._replace(retains=True)
JVP, VJP, HVP = map(Request, (Mode.JVP, Mode.VJP, Mode.HVP))
VALUE_AND_JVP = JVP._replace(with_value=True)
VALUE_AND_VJP = VJP._replace(with_value=True)
HESSIAN = HVP._replace(is_matrix=True)
JACOBIANS = {
    "auto": VALUE_AND_VJP._replace(is_matrix=True, either_way=True),
    "forward": VALUE_AND_JVP._replace(is_matrix=True),
    "reverse": VALUE_AND_VJP._replace(is_matrix=True),
}
