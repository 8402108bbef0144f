"""The exceptions that symkern raises."""

from collections.abc import Iterable


class SymkernError(Exception):
    """Base class of every symkern error."""


class ShapeError(SymkernError, ValueError):
    """The number or the shapes of the arrays do not fit the op."""


class ParamError(SymkernError, ValueError):
    """A parameter, an option or a name is unknown or has an unusable value."""


class DTypeError(SymkernError, TypeError):
    """An array has a type that the op cannot compute with."""


class DefinitionError(SymkernError):
    """A definition is malformed, or uses something outside the language."""


class BuildError(SymkernError):
    """A kernel could not be generated, compiled or loaded, or was never built."""


class VerificationError(SymkernError):
    """A kernel or a derivative rule disagrees with its reference."""


def choices(name: object, known: Iterable[str]) -> str:
    """The tail of a message about an unknown name: the likely one, and all there are."""
    import difflib  # Only errors pay for this import.

    known = list(known)
    if not known:
        return "There are none."
    listing = f"Choose from: {', '.join(known)}."
    close = difflib.get_close_matches(str(name), known, n=1)
    return f"Did you mean {close[0]!r}? {listing}" if close else listing
