"""An array with guards around its elements and between them."""

import ctypes
import functools
import mmap
import sys
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import to_torch, view
from .layouts import PAGE, Array, Layout

Bits = np.ndarray[Any, Any]
# What a guard holds, or new memory. The first three change a sum, and a maximum or a minimum.
LARGE, NAN, NEGATIVE, ZERO = "a large number", "NaN or -1", "a large negative number", "zero"
# Pages that nothing touches cost nothing, but Windows counts them all the same.
HAS_LAZY_PAGES = sys.platform != "win32"
_SLACK = 2**26 if HAS_LAZY_PAGES else 0  # Beyond the guards, so that a wild access does not crash.
_LIBC: Any = ctypes.CDLL(None) if sys.platform == "linux" else None
HUGE = 2**30  # So many elements are never touched as a whole.


class Patterns(NamedTuple):
    guards: str = LARGE
    start: str = LARGE  # Of new memory.
    only: str | None = None  # The label of the one array that gets these.

    def of(self, label: str) -> "Patterns":
        return self if self.only in (None, label) else Patterns()


def is_plain(value: Any) -> bool:
    """Whether it is a tensor that is no more than its memory."""
    return (
        isinstance(value, torch.Tensor)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.is_meta)
        and (value.data_ptr() != 0 or not value.numel())  # Autograd has zeros with no memory.
    )


def bits_of(tensor: torch.Tensor) -> Bits:
    """A CPU tensor's own memory, in a type that compares bit by bit."""
    size = tensor.dtype.itemsize
    return view(tensor).numpy().view(f"u{size}" if size <= 8 else f"V{size}")


def first_index(mask: Any) -> tuple[int, ...] | None:
    mask = np.asarray(mask)
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape))) if mask.any() else None


def _memory_of(tensor: torch.Tensor) -> torch.Tensor:
    """From its first element to its last. A device copies that with no kernel, for any dtype."""
    return tensor.as_strided([Array.like(tensor, "", "").span(tensor.stride())], [1])


def _widest_axis(tensor: torch.Tensor) -> int:
    return max(range(tensor.ndim), key=lambda i: (tensor.shape[i] - 1) * tensor.stride(i))


def on_host(array: Any) -> torch.Tensor:
    """A contiguous copy of any array or number."""
    if not isinstance(array, torch.Tensor):
        return to_torch(np.array(array) if np.isscalar(array) else array, copy=True).cpu()
    if array.is_nested:
        return torch.cat([on_host(one).flatten() for one in array.unbind()])
    tensor = array.detach().resolve_conj().resolve_neg()
    if not is_plain(tensor):
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense().clone()
    if not tensor.is_cpu and len(_memory_of(tensor)) > max(HUGE, tensor.numel()):
        axis = _widest_axis(tensor)
        return torch.stack([on_host(one) for one in tensor.unbind(axis)], axis)
    if not tensor.is_cpu:
        tensor = _memory_of(tensor).cpu().as_strided(tensor.shape, tensor.stride())
    made = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    bits_of(made)[...] = bits_of(tensor)
    return made


def write(tensor: torch.Tensor, contents: Bits) -> None:
    """On a device, this also writes any gaps between the elements."""
    if tensor.is_cpu:
        bits_of(tensor)[...] = contents
    elif len(memory := _memory_of(tensor)) > max(HUGE, tensor.numel()):
        axis, whole = _widest_axis(tensor), np.broadcast_to(contents, tensor.shape)
        for i, one in enumerate(tensor.unbind(axis)):
            write(one, whole.take(i, axis))
    else:
        image = torch.empty_like(memory, device="cpu")
        write(image.as_strided(tensor.shape, tensor.stride()), contents)
        memory.copy_(image)


@functools.cache
def pattern(dtype: torch.dtype, kind: str, salt: int = 0) -> Bits:
    """The salt keeps a copy from one array's guard to another's from going unseen."""
    element = torch.empty(1, dtype=dtype, device="cpu")
    raw = bits_of(element).view("u1")
    if kind == ZERO:
        raw[:] = 0
    elif dtype == torch.bool:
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


def _pages(size: int) -> torch.Tensor:
    if sys.platform == "win32":
        return torch.zeros(size, dtype=torch.uint8, device="cpu")
    if size > 2**22 and hasattr(_LIBC, "malloc_trim"):
        _LIBC.malloc_trim(0)  # Glibc seldom reuses a tensor's block, and would keep its pages.
    no_reserve = 0x4000 if sys.platform == "linux" else 0  # MAP_NORESERVE
    memory = mmap.mmap(-1, size + 2 * _SLACK, flags=mmap.MAP_PRIVATE | no_reserve)
    if sys.platform == "linux":
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8, offset=_SLACK)


def bytes_for(array: Array, layout: Layout) -> int:
    return (layout.reach + array.span(layout.strides)) * array.dtype.itemsize + 2**24


class Buffer:
    """One with huge strides has no guards."""

    def __init__(self, array: Array, layout: Layout, salt: int) -> None:
        self.array, self.layout, self._salt = array, layout, 1 + salt % 15
        itemsize, alignment = array.dtype.itemsize, max(PAGE, array.align)
        self._size = (layout.offset + array.span(layout.strides)) * itemsize
        guard = -(-max(2**14, min(max(self._size, array.nbytes), 2**20)) // 256) * 256
        before = guard + layout.reach * itemsize
        size = before + self._size + guard
        if array.device.type == "cpu":
            block = _pages(size + alignment)
        else:
            block = torch.empty(size + alignment, dtype=torch.uint8, device=array.device)
        skipped = -(block.data_ptr() + before) % alignment
        self._memory = block[skipped : skipped + size].view(array.dtype)
        self._start, self._first = skipped + before, before // itemsize + layout.offset
        self.address = block.data_ptr() + self._start

    def tensor(self) -> torch.Tensor:
        """A new one, whose storage ends with its last element, as that of torch's own would."""
        array, layout = self.array, self.layout
        if not array.nbytes:  # The function may resize it.
            return self._memory.new_empty_strided(array.shape, layout.strides)
        storage = self._memory.untyped_storage()[self._start : self._start + self._size]
        return self._memory.new_empty(0).set_(storage, layout.offset, array.shape, layout.strides)

    def _elements_in(self, cells: Bits) -> Bits:
        strides = [one * cells.itemsize for one in self.layout.strides]
        return np.lib.stride_tricks.as_strided(cells[self._first :], self.array.shape, strides)

    def fill(self, contents: Bits, guards: str) -> None:
        if self.layout.reach:
            return write(self.tensor(), contents)
        self._guards = pattern(self.array.dtype, guards, self._salt)
        memory = self._memory
        image = memory if memory.is_cpu else torch.empty_like(memory, device="cpu")
        cells = bits_of(image)
        cells[:] = self._guards
        self._elements_in(cells)[...] = contents
        if image is not memory:
            memory.copy_(image)

    def stray_write(self) -> str | None:
        """Says where a guard was written."""
        if self.layout.reach:
            return None
        is_changed = bits_of(self._memory.cpu()) != self._guards
        self._elements_in(is_changed)[...] = False
        if not is_changed.any():
            return None
        places = np.flatnonzero(is_changed) - self._first
        first, last, label = int(places[0]), int(places[-1]), self.array.label
        span = self.array.span(self.layout.strides)
        count = "1 element" if first == last else f"{len(places)} elements"
        offsets = f"offset {first}" if first == last else f"offsets {first} to {last}"
        if first < 0:
            return f"{count} before the start of {label}, at {offsets}"
        if first >= span:
            return f"{count} past the end of {label}, at {offsets} where it has {span}"
        return f"{count} in the gaps between the elements of {label}, at {offsets}"
