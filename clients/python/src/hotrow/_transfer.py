"""Carries one request's tensors: small ones inline, and large ones through a pooled buffer."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import errors
from ._buffers import DTYPE_NAMES, DTYPES, Buffer, BufferTensor, Pool, aligned, bfloat16
from ._session import Call, Map, Session, Steps

TensorLike = ArrayLike | BufferTensor
Out = Buffer | BufferTensor

SHARED_BYTES = 1 << 14  # From here on a buffer is faster than the socket.
VIEWED_BYTES = 1 << 20  # Smaller results are copied out, and the buffer is free at once.
MOST_LOANS = 32

NO_ROOM = (errors.Busy, errors.OutOfMemory, errors.TooLarge, errors.Denied)


def as_array(value: Any, real: bool) -> NDArray[Any]:
    """In a dtype of the protocol, and contiguous."""
    array = np.asarray(value.detach() if hasattr(value, "detach") else value)
    if not real and array.dtype.kind in "fO" and isinstance(value, list | tuple):
        array = _wide_integers(value, array)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        array = array.view(bfloat16)
    if array.dtype not in DTYPE_NAMES or (real and array.dtype.kind in "iu"):
        if array.dtype.kind not in "iuf":
            raise errors.BadRequest(f"a tensor must hold numbers, not {array.dtype}")
        array = array.astype(np.float64 if real or array.dtype.kind == "f" else np.int64)
    return np.ascontiguousarray(array)


def _wide_integers(values: Any, guess: NDArray[Any]) -> NDArray[Any]:
    """NumPy makes floats of an empty list, and of one with both -1 and 2**63."""
    if all(isinstance(v, int | np.integer) and -(1 << 63) <= int(v) < 1 << 64 for v in values):
        return np.array([int(v) % (1 << 64) for v in values], np.uint64)
    return guess


class Transfer:
    """Describe the inputs with `tensor`, then `call`, and then read the `results`."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.large: list[tuple[Map, NDArray[Any]]] = []
        self.named: dict[int, Buffer] = {}
        self.borrowed: Buffer | None = None

    def _place(self, buffer: Buffer, offset: int) -> Map:
        number = buffer.handle.number_on(self.session)
        self.named[number] = buffer
        return {"buffer": number, "offset": offset}

    def tensor(self, value: TensorLike, real: bool = False) -> Map:
        if isinstance(value, BufferTensor):
            name = DTYPE_NAMES.get(value.dtype, str(value.dtype))
            return {"dtype": name, "shape": value.shape} | self._place(value.buffer, value.offset)
        array = as_array(value, real)
        wire: Map = {"dtype": DTYPE_NAMES[array.dtype], "shape": array.shape}
        if array.nbytes < SHARED_BYTES:
            wire["data"] = array.tobytes()
        else:
            self.large.append((wire, array))
        return wire

    def optional(self, value: TensorLike | None, real: bool = False) -> Map | None:
        return None if value is None else self.tensor(value, real)

    def out(self, out: Out) -> Map:
        if isinstance(out, Buffer):
            return self._place(out, 0)
        return self._place(out.buffer, out.offset) | {"bytes": out.nbytes}

    def _borrow(self, size: int) -> Steps[Buffer | None]:
        try:
            return (yield from Pool.of(self.session, "host").take(size))
        except NO_ROOM:
            return None

    def call(self, method: str, arguments: Map, result_bytes: int = 0) -> Steps[Map]:
        """`result_bytes` bounds the results that have no place yet."""
        if result_bytes < SHARED_BYTES:
            result_bytes = 0
        size = result_bytes + sum(aligned(array.nbytes) for _, array in self.large)
        buffer = (yield from self._borrow(size)) if size else None
        offset = 0
        for wire, array in self.large:
            wire.clear()  # It may have been sent before.
            wire.update(dtype=DTYPE_NAMES[array.dtype], shape=array.shape)
            if buffer:
                np.ndarray(array.shape, array.dtype, buffer.mapping, offset)[...] = array
                wire.update(buffer=buffer.handle.number, offset=offset)
                offset += aligned(array.nbytes)
            else:
                wire["data"] = array.tobytes()
        if buffer and result_bytes:
            arguments = arguments | {"out": {"buffer": buffer.handle.number, "offset": offset}}
        call = Call(method, arguments)
        try:
            return (yield call)
        finally:
            if buffer and call.done:
                if result_bytes and not call.error:
                    self.borrowed = buffer
                else:
                    Pool.of(self.session, "host").give_back(buffer)

    def results(self, wires: list[Map]) -> list[Any]:
        buffer = self.borrowed
        if not buffer:
            return [self._result(wire) for wire in wires]
        pool = Pool.of(self.session, "host")
        own = buffer.handle.number
        size = sum(math.prod(wire["shape"]) * DTYPES[wire["dtype"]].itemsize for wire in wires)
        lend = size >= max(VIEWED_BYTES, buffer.bytes // 8) and len(pool.lent) < MOST_LOANS
        memory = np.frombuffer(buffer.mapping, np.uint8) if lend else buffer.mapping
        arrays = []
        for wire in wires:
            if wire.get("buffer") != own:
                arrays.append(self._result(wire))
                continue
            view: Any = np.ndarray(wire["shape"], DTYPES[wire["dtype"]], memory, wire["offset"])
            arrays.append(view if lend else view.copy())
        if lend:
            pool.lent.add(own)
            weakref.finalize(memory, pool.end_loan, buffer, Pool.forks)
        else:
            pool.give_back(buffer)
        return arrays

    def _result(self, wire: Map) -> Any:
        dtype = DTYPES[wire["dtype"]]
        if "data" in wire:
            return np.ndarray(wire["shape"], dtype, bytearray(wire["data"]))
        tensor = self.named[wire["buffer"]].tensor(dtype, wire["shape"], wire["offset"])
        return np.asarray(tensor) if tensor.buffer.memory == "host" else tensor
