"""An op's value together with its derivatives at that point."""

from typing import Any

from symkern.core.errors import ParamError
from symkern.core.interface import CheckpointHint
from symkern.runtime.arguments import Array
from symkern.runtime.evaluation import Evaluation, finished
from symkern.runtime.outputs import pack


class Linearized:
    """What ``Op.linearize`` returns. Changing an input afterwards does not change it."""

    value: Any
    """The op's output, or a named tuple of them."""
    checkpoint: str
    """``"retain"`` if the intermediate values are kept, ``"replay"`` if only the inputs are."""

    def __init__(self, evaluation: Evaluation, checkpoint: str) -> None:
        interface = evaluation.interface
        evaluation.checker.option("checkpoint", checkpoint, ("auto", "retain", "replay"))
        if checkpoint == "replay" and interface.checkpoint_hint is CheckpointHint.MUST_RETAIN:
            raise ParamError(
                f"{interface.name}: checkpoint='replay' is refused by its hint, MUST_RETAIN"
            )
        if checkpoint == "auto":
            checkpoint = (
                "replay" if interface.checkpoint_hint is CheckpointHint.CHEAP_REPLAY else "retain"
            )

        arrays = evaluation.inputs.arrays
        arrays[:] = [array.copy() for array in arrays]
        self._evaluation = evaluation
        self.checkpoint = checkpoint
        self.value = pack(
            interface.outputs, evaluation.retain() if checkpoint == "retain" else evaluation.value()
        )

    def jvp(self, *tangents: Any) -> Any:
        """The output tangents, from one tangent or None for each input."""
        return pack(self._evaluation.interface.outputs, self._evaluation.anew().jvp(tangents))

    def vjp(self, *cotangents: Any, wrt: Any = None) -> tuple[Array | None, ...]:
        """The gradients, as ``Op.vjp`` gives them, from one cotangent or None for each output."""
        return tuple(finished(self._evaluation.anew().vjp(cotangents, wrt)))

    def __repr__(self) -> str:
        return f"<Linearized {self._evaluation.interface.name}, checkpoint={self.checkpoint!r}>"
