"""Unique, readable identifiers from names that may hold any text."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable


def to_identifier(text: str) -> str:
    """An ASCII identifier that resembles the text: ``x_{1}`` is ``x_1``, ``τ`` is ``tau``."""
    spelt = "".join(map(_to_ascii, unicodedata.normalize("NFKD", text)))
    name = "_".join(re.findall("[A-Za-z0-9]+", spelt))[:48].rstrip("_") or "value"
    return f"value_{name}" if name[0].isdigit() else name


def _to_ascii(character: str) -> str:
    if character.isascii():
        return character
    words = unicodedata.name(character, "").split()
    return words[-1].lower() if words[:1] == ["GREEK"] else ""


class Namespace:
    """Hands out identifiers, each once."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*keyword.kwlist, *reserved}
        self._repeats: Counter[str] = Counter()

    def claim(self, hint: str) -> str:
        name = stem = to_identifier(hint)
        while name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem]}"
        self._taken.add(name)
        return name
