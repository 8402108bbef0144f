"""Says where an op's first non-finite result comes from."""

from typing import Any

from numpy.typing import ArrayLike


def explain(op: Any, /, *inputs: ArrayLike, mode: str = "forward", **params: float) -> str | None:
    """The work of ``Op.explain``. It uses the op's public interface and its definition only."""
    raise NotImplementedError
