"""Shared buffers: those that a caller allocates, and the pool that requests borrow from."""

from __future__ import annotations

import math
import mmap
import os
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _cuda
from ._session import Call, Handle, Map, Session, Steps
from .errors import Unavailable

bfloat16 = np.dtype([("bfloat16", "<u2")])
"""NumPy has no such type, so its bits travel in this one, which nothing takes for an integer."""

DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(name) for name in ("float32", "float16", "float64", "int32", "int64", "uint64")
} | {"bfloat16": bfloat16}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

_BYTE = np.dtype(np.uint8)
_LEAST_BYTES = {"host": 1 << 18, "gpu": 1 << 21}
_MODEST_BYTES = 1 << 25
_MOST_OVERSIZED_USES = 1000
_MOST_IDLE = 4  # or more, while they are modest in all
_MOST_AFTER_BURST = 64  # A connection may have 256, and the caller may want some.
_MOST_LOANS = 32
_LARGE_BYTES = 1 << 20  # A smaller result is not worth a new buffer each time.


def aligned(size: int) -> int:
    return (size + 255) & ~255


class Buffer:
    """Memory that the daemon and this process both map. It stays mapped while anything uses it."""

    def __init__(self, result: Map) -> None:
        self.handle: Handle = result["buffer"]
        self.bytes: int = result["bytes"]
        self.memory: str = result["memory"]
        self.oversized_uses = 0
        self.attachment: Any = None  # what a borrower keeps with it between requests
        if not (descriptor := result.pop("descriptor")):
            raise Unavailable("the buffer's descriptor did not arrive: too many open files?")
        mapper = mmap.mmap if self.memory == "host" else _cuda.Mapping
        self.mapping: Any = mapper(descriptor.number, self.bytes)

    def tensor(self, dtype: DTypeLike, shape: tuple[int, ...], offset: int = 0) -> BufferTensor:
        """Names a part of the buffer, for use as a tensor argument or as `out`."""
        named = DTYPES[dtype] if isinstance(dtype, str) and dtype in DTYPES else np.dtype(dtype)
        tensor = BufferTensor(self, named, tuple(shape), offset)
        if min(offset, *shape) < 0 or offset + tensor.nbytes > self.bytes:
            raise ValueError(f"{named}{list(shape)} at {offset} is outside {self.bytes} bytes")
        return tensor


@dataclass(frozen=True)
class BufferTensor:
    """A tensor in a Buffer. `numpy.asarray` views host memory, and `torch.as_tensor` GPU memory."""

    buffer: Buffer
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self.buffer.memory != "host":
            raise TypeError("the tensor is in GPU memory")
        view: NDArray[Any] = np.ndarray(self.shape, self.dtype, self.buffer.mapping, self.offset)
        return view.astype(self.dtype if dtype is None else dtype, copy=bool(copy))

    @property
    def __cuda_array_interface__(self) -> Map:
        if self.buffer.memory != "gpu":
            raise AttributeError("the tensor is in host memory")
        return {
            "version": 2,
            "shape": self.shape,
            "typestr": "<i2" if self.dtype == bfloat16 else self.dtype.str,
            "data": (self.buffer.mapping.address + self.offset, False),
        }


def allocate(size: int, memory: str, device: int | None = None) -> Steps[Buffer]:
    return Buffer((yield Call("alloc", {"bytes": size, "memory": memory, "device": device})))


class Pool:
    """A session's idle buffers of one kind of memory, and on one device.

    Any thread, and finalizers too.
    Give a buffer back only when the daemon has answered. One that is not given back is freed.
    """

    forks = 0

    def __init__(self, memory: str, device: int | None = None) -> None:
        self.memory = memory
        self.device = device
        self.idle: deque[Buffer] = deque()
        self._loans: dict[int, tuple[object, Buffer, int]] = {}

    @staticmethod
    def of(session: Session, memory: str) -> Pool:
        pool: Pool = session.pools.get(memory) or session.pools.setdefault(memory, Pool(memory))
        return pool

    def take(self, size: int) -> Buffer | None:
        """Drops those that are too small, or long too large, and so settles at the size in use."""
        while True:
            try:
                buffer = self.idle.popleft()
            except IndexError:
                return None
            oversized = buffer.bytes > _MODEST_BYTES and buffer.bytes > 8 * size
            buffer.oversized_uses = buffer.oversized_uses + 1 if oversized else 0
            if buffer.bytes >= size and buffer.oversized_uses < _MOST_OVERSIZED_USES:
                return buffer

    def make(self, size: int) -> Steps[Buffer]:
        return allocate(max(size + size // 4, _LEAST_BYTES[self.memory]), self.memory, self.device)

    def give_back(self, buffer: Buffer) -> None:
        """A GPU buffer always stays, since a stream may still be copying from it."""
        if self.memory == "gpu" or len(self.idle) < _MOST_AFTER_BURST:
            self.idle.append(buffer)

    def lend(self, buffer: Buffer, size: int) -> NDArray[np.uint8] | None:
        """The buffer's memory, which comes back with its last view. None if a copy is better."""
        most = _MOST_LOANS if size >= _LARGE_BYTES else _MOST_IDLE - 1
        if buffer.bytes > 8 * max(size, _LARGE_BYTES) or len(self._loans) >= most:
            return None
        memory = np.frombuffer(buffer.mapping, _BYTE)
        watch = weakref.ref(memory, self._end_loan)
        self._loans[id(watch)] = watch, buffer, Pool.forks
        return memory

    def _end_loan(self, watch: object) -> None:
        """A child that was forked during the loan may still be reading it."""
        _, buffer, forks = self._loans.pop(id(watch))
        idle = len(self.idle)
        if forks == Pool.forks and (idle < _MOST_IDLE or idle * buffer.bytes < _MODEST_BYTES):
            self.idle.append(buffer)


def _count_fork() -> None:
    Pool.forks += 1


os.register_at_fork(before=_count_fork, after_in_parent=_count_fork)
