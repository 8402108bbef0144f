"""Where verification and benchmarks sample an op's inputs."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symkern.core.errors import DefinitionError, VerificationError, choices
from symkern.core.interface import Interface, Sizes, Slot
from symkern.core.signature import evaluate, format_dims

Array = NDArray[Any]
Sampler = Callable[[np.random.Generator, tuple[int, ...]], Any]
Domain = str | tuple[float, float] | Sampler

_STORED_SAMPLES, _SAMPLED_STEPS = 8, 3
_LARGEST_TRIED_SIZE = 256


def _normal(rng: np.random.Generator, shape: tuple[int, ...], is_real: bool = True) -> Array:
    """Scaled so that a matrix's norm does not grow with its size."""
    if not is_real:
        return (_normal(rng, shape) + 1j * _normal(rng, shape)) / math.sqrt(2)
    return rng.standard_normal(shape) / math.sqrt(max((*shape[1:], 1)))


def _symmetric(rng: np.random.Generator, shape: tuple[int, ...], is_real: bool) -> Array:
    matrix = _normal(rng, shape, is_real)
    return np.asarray((matrix + matrix.conj().T) / 2)


def _spd(rng: np.random.Generator, shape: tuple[int, ...], is_real: bool) -> Array:
    factor = _normal(rng, shape, is_real)
    return np.asarray(factor @ factor.conj().T + np.eye(shape[0]) / 2)


def _invertible(rng: np.random.Generator, shape: tuple[int, ...], is_real: bool) -> Array:
    rotation: Array = np.linalg.qr(_normal(rng, shape, is_real)).Q
    return rotation @ _spd(rng, shape, is_real)


_SQUARE = {"symmetric": _symmetric, "spd": _spd, "invertible": _invertible}
_ASCENDING = "ascending"
_RANGES = {"positive": (0.25, 2.0)}


def is_square(slot: Slot) -> bool:
    """Also a stack of such."""
    return len(slot.dims) > 1 and slot.dims[-2] == slot.dims[-1]


def check_domain(slot: Slot, domain: Any) -> Domain:
    if isinstance(domain, str):
        if domain in _SQUARE and not is_square(slot):
            found = format_dims(slot.dims)
            raise DefinitionError(
                f"domain {domain!r} needs a square matrix; {slot.name} is {found}"
            )
        if domain not in (names := [*_RANGES, _ASCENDING, *_SQUARE]):
            raise DefinitionError(f"unknown domain {domain!r}. {choices(domain, names)}")
        return domain
    match domain:
        case [Real() as low, Real() as high] if -math.inf < float(low) < float(high) < math.inf:
            return (float(low), float(high))
        case _ if callable(domain):
            return domain  # type: ignore[no-any-return]
    raise DefinitionError(
        f"the domain of {slot.name} is a name, a pair (low, high) or a callable, got {domain!r}"
    )


def sample(slot: Slot, domain: Domain | None, sizes: Sizes, rng: np.random.Generator) -> Array:
    """One item for an input."""
    shape = tuple(evaluate(dim, sizes) for dim in slot.dims)
    if slot.is_integer and not callable(domain):
        item = rng.integers(*_integer_range(domain, sizes), size=shape)
    elif domain is None:
        item = _normal(rng, shape, slot.is_real)
    elif domain == _ASCENDING:
        steps = rng.uniform(0.5, 1.5, shape) * 4 / max((*shape[:1], 1))
        item = (steps.cumsum(axis=0) if shape else steps) - 2
    elif callable(domain):
        item = domain(rng, shape)
    elif isinstance(domain, str) and domain in _SQUARE:
        matrices = [_SQUARE[domain](rng, shape[-2:], slot.is_real) for _ in np.ndindex(shape[:-2])]
        item = np.reshape(matrices, shape)
    else:
        bounds = _RANGES[domain] if isinstance(domain, str) else domain
        real, imaginary = rng.uniform(*bounds, size=(2, *shape))
        item = real + 1j * imaginary
    item = np.asarray(item)
    item = (item.real if slot.is_real else item).astype(slot.dtype_in(np.dtype(complex)))
    if item.shape != shape:
        raise DefinitionError(f"the domain of {slot.name} gave shape {item.shape} for {shape}")
    return item


def _integer_range(domain: Domain | None, sizes: Sizes) -> tuple[int, int]:
    """By default, one that can index along any named size."""
    if isinstance(domain, tuple):
        return math.floor(domain[0]), math.ceil(domain[1])
    first = 0 if domain is None else 1
    return first, max(first + 1, min(sizes.values(), default=3))


def general_sizes(interface: Interface) -> Sizes:
    """Sizes to try the general kernels at: unequal, so that mixing two up shows, and not
    multiples of a product's tile."""
    names = interface.signature.size_names
    for smallest in range(5, _LARGEST_TRIED_SIZE):
        ascending = range(smallest, smallest + len(names))
        for values in (ascending, ascending[::-1], [smallest] * len(names)):
            sizes = dict(zip(names, values, strict=True))
            if all(evaluate(margin, sizes) >= 0 for margin in interface.requirements):
                return sizes
    raise VerificationError(f"{interface.name}: found no valid sizes to sample at. Pass `sizes`.")


def with_lengths(interface: Interface, sizes: Sizes) -> Sizes:
    """A fixed kernel's sizes, and short lengths for the loops that it leaves open."""
    for length in range(_SAMPLED_STEPS, _LARGEST_TRIED_SIZE):
        whole = {name: sizes.get(name, length) for name in interface.signature.size_names}
        if all(evaluate(margin, whole) >= 0 for margin in interface.requirements):
            return whole
    raise VerificationError(f"{interface.name}: found no valid sizes to sample at. Pass `sizes`.")


def dump_domain(slot: Slot, domain: Domain, sizes: Sequence[Sizes]) -> Any:
    """A callable cannot be stored, so a few of its samples at the given sizes are."""
    if isinstance(domain, _StoredSamples):
        items = domain.items
    elif callable(domain):
        rng = np.random.default_rng(0)
        items = [sample(slot, domain, each, rng) for each in sizes for _ in range(_STORED_SAMPLES)]
    else:
        return domain
    return {"samples": [[item.real.tolist(), item.imag.tolist()] for item in items]}


def load_domain(slot: Slot, stored: Any) -> Domain:
    if isinstance(stored, dict):
        return _StoredSamples(
            slot.name,
            [np.array(real) + 1j * np.array(imaginary) for real, imaginary in stored["samples"]],
        )
    return check_domain(slot, stored)


class _StoredSamples:
    def __init__(self, name: str, items: list[Array]) -> None:
        self.name, self.items = name, items

    def __call__(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        fitting = [item for item in self.items if item.shape == shape]
        if not fitting:
            raise VerificationError(
                f"the domain of {self.name} is a callable, and the built op holds no samples of "
                f"shape {shape}. Use the op's source, or pass inputs through `at`."
            )
        return fitting[rng.integers(len(fitting))]
