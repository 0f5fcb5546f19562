"""Constant data that is read only when it is needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unonnx.ir.origin import GATHERING, Copy, Derived, InFile, Place, Undo
from unonnx.ir.types import DType

Array = NDArray[Any]
_WORTH_FETCHING = 4096  # elements


class Extent(NamedTuple):
    path: Path
    offset: int
    length: int  # in bytes


@dataclass(frozen=True, slots=True, eq=False)
class Data:
    """`load` gives a read-only array, as a view of the mapped file if possible. It is not cached.

    Types narrower than a byte load unpacked, as ml_dtypes arrays. Strings load as `str` objects.
    """

    dtype: DType
    shape: tuple[int, ...]
    load: Callable[[], Array]
    origin: InFile | Copy[Data] | Derived[Data] | None = None
    is_remote: bool = False  # loading downloads it
    extent: Extent | None = None  # where a file has the very bytes of a large tensor

    @staticmethod
    def of(values: ArrayLike, dtype: DType | None = None) -> Data:
        array = np.asarray(values, None if dtype is None else dtype.numpy)
        return Data(DType.of(array.dtype), array.shape, lambda: array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_at_hand(self) -> bool:
        """Whether to look at the contents for evidence. That is not worth a large download."""
        return not self.is_remote or self.size <= _WORTH_FETCHING

    @staticmethod
    def derived(
        step: str,
        sources: Sequence[Data],
        compute: Callable[..., Array],
        shape: Sequence[int],
        dtype: DType | None = None,
        undo: Undo | None = None,
    ) -> Data:
        """`compute` runs on the sources' contents at each load. Only `undo` makes a way back."""
        origin = Derived(step, tuple(sources), compute, undo)

        def load() -> Array:
            return compute(*(source.load() for source in origin.sources))

        return Data(dtype or sources[0].dtype, tuple(shape), load, origin, any(s.is_remote for s in sources))

    @staticmethod
    def gathered(sources: Sequence[Data], move: Callable[..., Array], shape: Sequence[int]) -> Data:
        """For a `move` that only selects, repeats, joins and reorders elements, whatever their type.

        The way back is found by moving the elements' positions.
        """

        def undo(result: Array, contents: Sequence[Array]) -> list[Array]:
            flat = np.concatenate([array.ravel() for array in contents])
            ends = np.cumsum([array.size for array in contents])[:-1]

            def parted(whole: Array) -> list[Array]:
                return [p.reshape(a.shape) for p, a in zip(np.split(whole, ends), contents, strict=True)]

            flat[move(*parted(np.arange(flat.size, dtype=np.min_scalar_type(flat.size))))] = result
            return parted(flat)

        return Data.derived(GATHERING, sources, move, shape, undo=undo)

    def map(self, change: Callable[[Array], Array], shape: Sequence[int], dtype: DType | None = None) -> Data:
        """The data after any `change`, with no way back. If it only moves elements, use `rearranged`."""
        return Data.derived("a computation", [self], change, shape, dtype)

    def rearranged(self, move: Callable[[Array], Array], shape: Sequence[int]) -> Data:
        return Data.gathered([self], move, shape)

    def transposed(self, perm: Sequence[int] = (1, 0)) -> Data:
        return Data.derived(
            "transposing",
            [self],
            lambda array: array.transpose(perm),
            [self.shape[axis] for axis in perm],
            undo=lambda result, _: [result.transpose(np.argsort(perm))],
        )

    def reshaped(self, shape: Sequence[int]) -> Data:
        return Data.derived(
            "reshaping",
            [self],
            lambda array: array.reshape(shape),
            shape,
            undo=lambda result, _: [result.reshape(self.shape)],
        )

    def copied(self, uses: Sequence[tuple[Place, int]]) -> Data:
        copy = Copy(self, tuple(uses))
        if isinstance(self.origin, InFile | Copy):
            self.origin.copies.append(copy)
        return self.with_origin(copy)

    def roots(self) -> Iterator[InFile]:
        """The tensors of the file that went into it."""
        match self.origin:
            case InFile():
                yield self.origin
            case Copy(source):
                yield from source.roots()
            case Derived(_, sources):
                for source in sources:
                    yield from source.roots()

    def with_origin(self, origin: InFile | Copy[Data]) -> Data:
        return Data(self.dtype, self.shape, self.load, origin, self.is_remote, self.extent)
