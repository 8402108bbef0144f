"""An op's value together with its derivatives at that point."""

from collections.abc import Sequence
from typing import Any

from symkern.core.errors import ParamError
from symkern.core.interface import CheckpointHint
from symkern.runtime.arguments import WEAK_TYPES, Array
from symkern.runtime.engine import Engine
from symkern.runtime.outputs import pack
from symkern.runtime.requests import JVP, VJP


class Linearized:
    """What ``Op.linearize`` returns. Changing an input afterwards does not change it."""

    value: Any
    """The op's output, or a named tuple of them."""
    checkpoint: str
    """``"retain"`` if the intermediate values are kept, ``"replay"`` if only the inputs are."""

    def __init__(
        self, engine: Engine, inputs: Sequence[Any], params: dict[str, Any], checkpoint: str
    ) -> None:
        checked = engine.checker.inputs(inputs, params)
        self._interface = interface = checked.interface
        engine.checker.option("checkpoint", checkpoint, ("auto", "retain", "replay"))
        if checkpoint == "replay" and interface.checkpoint_hint is CheckpointHint.MUST_RETAIN:
            raise ParamError(
                f"{interface.name}: checkpoint='replay' is refused by its hint, MUST_RETAIN"
            )
        if checkpoint == "auto":
            checkpoint = (
                "replay" if interface.checkpoint_hint is CheckpointHint.CHEAP_REPLAY else "retain"
            )

        pairs = zip(inputs, checked.arrays, strict=True)
        copies = [value if type(value) in WEAK_TYPES else engine.copy(x) for value, x in pairs]
        settings = dict(zip(interface.params, map(float, checked.params), strict=True))
        outputs, self._call = engine.linearize(copies, settings, checkpoint == "retain")
        self.value, self.checkpoint = pack(interface.outputs, outputs), checkpoint

    def jvp(self, *tangents: Any) -> Any:
        """The output tangents, from one tangent or None for each input."""
        return pack(self._interface.outputs, self._call(JVP, (), tangents, None))

    def vjp(self, *cotangents: Any, wrt: Any = None) -> tuple[Array | None, ...]:
        """The gradients, as ``Op.vjp`` gives them, from one cotangent or None for each output."""
        return tuple(self._call(VJP, cotangents, (), wrt))

    def __repr__(self) -> str:
        return f"<Linearized {self._interface.name}, checkpoint={self.checkpoint!r}>"
