"""An array with guard bytes around its elements and between them."""

import functools
import mmap
import sys
from typing import Any

import numpy as np
import torch

from .. import _native
from .layouts import PAGE, Array, Layout

Bits = np.ndarray[Any, Any]
# What a guard holds, or an output at the start. Each changes a sum, and one a maximum or minimum.
LARGE, NAN, NEGATIVE = "a large number", "NaN or -1", "a large negative number"
# Pages that nothing touches cost nothing, but Windows counts them all the same.
HAS_LAZY_PAGES = sys.platform != "win32"
_SLACK = 2**26 * HAS_LAZY_PAGES  # On each side of the guards, so that a wild access does not crash.


def bits_of(tensor: torch.Tensor) -> Bits:
    """A CPU tensor's own memory, in a type that compares bit by bit."""
    size = tensor.dtype.itemsize
    return _native.view(tensor).numpy().view(f"u{size}" if size <= 8 else f"V{size}")


def first_index(mask: Any) -> tuple[int, ...] | None:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape))) if mask.any() else None


@functools.cache
def pattern(dtype: torch.dtype, kind: str, salt: int) -> Bits:
    """The salt keeps a copy from one array's guard to another's from going unseen."""
    element = torch.empty(1, dtype=dtype, device="cpu")
    raw = bits_of(element).view("u1")
    if dtype == torch.bool:
        raw[:] = (kind != NAN) ^ (salt % 2)
    elif kind == NAN:
        raw[:] = 0x80 if "fnuz" in str(dtype) else 0xFF
    elif (dtype.is_floating_point and dtype.itemsize > 1) or dtype.is_complex:
        element.fill_((-1 if kind == NEGATIVE else 1) * (30_000 + 256 * salt))
    else:  # Small enough to do no harm as an index.
        number = 1021 - salt if dtype.itemsize > 1 else 119 - salt
        number = -number if kind == NEGATIVE else number
        raw[:] = list(number.to_bytes(dtype.itemsize, sys.byteorder, signed=True))
    return bits_of(element).reshape(())


def _pages(size: int) -> Bits:
    if sys.platform == "win32":
        return np.zeros(size, "u1")
    no_reserve = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | no_reserve)
    if sys.platform == "linux":
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, "u1")


def _aligned(memory: Any, address: int, before: int, size: int, alignment: int) -> Any:
    """`size` bytes of it, so that the byte `before` bytes into them is aligned."""
    start = -(address + before) % alignment
    return memory[start : start + size]


class Buffer:
    """On a device, it has an image on the host, which is copied whole in each direction.

    One with huge strides has no guards, and its image holds only the elements.
    """

    def __init__(self, array: Array, layout: Layout, least_guard: int, salt: int) -> None:
        self.array, self.layout, self._salt = array, layout, salt % 16
        itemsize, on_host = array.dtype.itemsize, array.device.type == "cpu"
        span = array.span(layout.strides) * itemsize
        guard = -(-max(least_guard, min(max(span, array.nbytes), 2**22)) // 256) * 256
        guard += layout.reach * itemsize
        size = 2 * guard + layout.offset * itemsize + span - (not on_host) * layout.reach * itemsize
        alignment = max(PAGE, array.argument.spec.align)
        self._first = guard // itemsize + layout.offset
        if on_host:
            pages = _pages(size + alignment + 2 * _SLACK)[_SLACK:]
            self._memory = torch.from_numpy(
                _aligned(pages, pages.ctypes.data, guard, size, alignment)
            )
        else:
            block = torch.empty(size + alignment, dtype=torch.uint8, device=array.device)
            self._memory = _aligned(block, block.data_ptr(), guard, size, alignment)
        start = self._memory.storage_offset() + guard
        self.tensor = torch.empty(0, dtype=array.dtype, device=array.device).set_(
            self._memory.untyped_storage()[start:], layout.offset, array.shape, layout.strides
        )
        self.given: Any = self.tensor  # To the kernel.

    @functools.cached_property
    def _image(self) -> torch.Tensor:
        if self.array.device.type == "cpu":
            return self._memory
        if self.layout.reach:
            return torch.empty(self.array.shape, dtype=self.array.dtype, device="cpu")
        return torch.empty(len(self._memory), dtype=torch.uint8, device="cpu")

    @functools.cached_property
    def _cells(self) -> Bits:
        return bits_of(self._image.view(self.array.dtype))

    @functools.cached_property
    def _elements(self) -> Bits:
        if self.layout.reach and self._image is not self._memory:
            return self._cells
        strides = [one * self._cells.itemsize for one in self.layout.strides]
        return np.lib.stride_tricks.as_strided(
            self._cells[self._first :], self.array.shape, strides
        )

    def as_ndarray(self) -> Any:
        """An empty tensor has a null pointer, but an empty NumPy array can point at the guard."""
        return self._elements.view(_native.view(self.tensor).dtype)

    def pattern(self, kind: str) -> Bits:
        return pattern(self.array.dtype, kind, self._salt)

    def fill(self, contents: torch.Tensor | str, guards: str) -> None:
        self._guards = self.pattern(guards)
        if not self.layout.reach:
            self._cells[:] = self._guards
        is_pattern = isinstance(contents, str)
        self._elements[...] = self.pattern(contents) if is_pattern else bits_of(contents)  # type: ignore[arg-type]
        if self._image is not self._memory:
            (self.tensor.detach() if self.layout.reach else self._memory).copy_(self._image)

    def fetch(self) -> None:
        """Call it after the kernel, and before the next three."""
        if self._image is not self._memory:
            self._image.copy_(self.tensor.detach() if self.layout.reach else self._memory)

    def values(self) -> torch.Tensor:
        values = torch.empty(self.array.shape, dtype=self.array.dtype, device="cpu")
        bits_of(values)[...] = self._elements
        return values

    def first_change(self, values: torch.Tensor) -> tuple[int, ...] | None:
        return first_index(np.asarray(self._elements != bits_of(values)))

    def stray_write(self) -> str | None:
        """Says where a guard was written. This wipes the elements."""
        if self.layout.reach:
            return None
        self._elements[...] = self._guards
        if not (places := np.flatnonzero(self._cells != self._guards) - self._first).size:
            return None
        first, last, label = int(places[0]), int(places[-1]), self.array.label
        span, count = (
            self.array.span(self.layout.strides),
            f"{len(places)} element{'s' * (len(places) > 1)}",
        )
        offsets = f"offset {first}" if first == last else f"offsets {first} to {last}"
        if first < 0:
            return f"{count} before the start of {label}, at {offsets}"
        if first >= span:
            return f"{count} past the end of {label}, at {offsets} where it has {span}"
        return f"{count} in the gaps between the elements of {label}, at {offsets}"


def bytes_for(array: Array, layout: Layout) -> int:
    return (layout.reach + array.span(layout.strides)) * array.dtype.itemsize + 2**24
