"""Carries one request's tensors: small ones inline, and large ones through a pooled buffer."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import errors
from ._buffers import DTYPE_NAMES, DTYPES, Buffer, BufferTensor, Pool, aligned, bfloat16
from ._session import Call, Map, Session, Steps

TensorLike = ArrayLike | BufferTensor
Out = Buffer | BufferTensor
Key = str | bytes | None
"""Of a table with string keys. None is padding. What is not UTF-8 comes as bytes."""
Ids = TensorLike | Sequence[Key]

SHARED_BYTES = 1 << 14  # From here on a buffer is faster than the socket.

_INTEGERS = {dtype: name for dtype, name in DTYPE_NAMES.items() if dtype.kind in "iu"}
_REALS = {dtype: name for dtype, name in DTYPE_NAMES.items() if dtype.kind not in "iu"}

NO_ROOM = (errors.Busy, errors.OutOfMemory, errors.TooLarge, errors.Denied)


def as_array(value: Any, real: bool) -> NDArray[Any]:
    """In a dtype of the protocol, and with at least one dimension."""
    if hasattr(value, "detach"):
        value = value.detach().float() if str(value.dtype) == "torch.bfloat16" else value.detach()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise errors.BadRequest(f"the rows of a tensor must be equally long: {error}") from None
    if not real and array.size == 0:
        return array.astype(np.int64)
    if not real and array.dtype.kind in "fO" and isinstance(value, list | tuple):
        array = _wide_integers(value, array)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        array = array.view(bfloat16)
    if array.dtype not in DTYPE_NAMES or (real and array.dtype.kind in "iu"):
        if array.dtype.kind not in "iuf":
            raise errors.BadRequest(f"a tensor must hold numbers, not {array.dtype}")
        array = array.astype(np.float64 if real or array.dtype.kind == "f" else np.int64)
    return array if array.ndim else array.reshape(1)


def _wide_integers(values: Any, guess: NDArray[Any]) -> NDArray[Any]:
    """NumPy makes floats of a list with both -1 and 2**63."""
    if all(isinstance(v, int | np.integer) and -(1 << 63) <= int(v) < 1 << 64 for v in values):
        return np.array([int(v) % (1 << 64) for v in values], np.uint64)
    return guess


def as_keys(ids: Any) -> NDArray[np.object_] | None:
    """Ids that are strings, in their shape. None if they are numbers, or there are none."""
    if isinstance(ids, BufferTensor) or hasattr(ids, "detach"):
        return None
    first = ids
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if hasattr(first, "__array__"):
        array = np.asarray(first)
        first = array.flat[0] if array.size else 0
    # As objects: NumPy's own strings would drop a final NUL, and turn a number into a key.
    return np.array(ids, object) if isinstance(first, Key) else None


def count_ids(wire: Map | list[Key]) -> int:
    return len(wire) if isinstance(wire, list) else int(wire["shape"][0])


class Transfer:
    """Describe the inputs with `tensor`, then `call`, and then read the `results`."""

    __slots__ = ("session", "large", "named", "borrowed")

    def __init__(self, session: Session) -> None:
        self.session = session
        self.large: list[tuple[Map, NDArray[Any]]] = []
        self.named: dict[int, Buffer] = {}
        self.borrowed: tuple[Pool, Buffer, int] | None = None  # with the bytes of its results

    def _place(self, buffer: Buffer, offset: int) -> Map:
        number = buffer.handle.number_on(self.session)
        self.named[number] = buffer
        return {"buffer": number, "offset": offset}

    def tensor(self, value: TensorLike, real: bool = False) -> Map:
        if type(value) is np.ndarray and value.ndim:
            array, name = value, (_REALS if real else _INTEGERS).get(value.dtype)
        elif isinstance(value, BufferTensor):
            name = DTYPE_NAMES.get(value.dtype, str(value.dtype))
            return {"dtype": name, "shape": value.shape} | self._place(value.buffer, value.offset)
        else:
            name = None
        if not name:
            array = as_array(value, real)
            name = DTYPE_NAMES[array.dtype]
        if array.nbytes < SHARED_BYTES:
            return {"dtype": name, "shape": array.shape, "data": array.tobytes()}
        wire = {"dtype": name, "shape": array.shape}
        self.large.append((wire, array))
        return wire

    def ids(self, value: Any) -> Map | list[Key]:
        numbers = type(value) is np.ndarray and value.dtype in _INTEGERS
        if numbers or value is None or (keys := as_keys(value)) is None:
            return self.tensor(value)
        listed: list[Key] = np.atleast_1d(keys).tolist()
        return listed

    def attribute(self, values: Any) -> Any:
        """A vector of numbers goes as a tensor. All else is a list, with None where absent."""
        if isinstance(values, BufferTensor):
            return self.tensor(values)
        if hasattr(values, "to_pylist"):  # Arrow
            return values.to_pylist()
        if hasattr(values, "isna") and (absent := values.isna()).any():  # pandas
            return [None if no else value for value, no in zip(values, absent, strict=True)]
        if not hasattr(values, "__array__") or np.ma.isMaskedArray(values):
            return values
        array = as_array(values, real=False) if hasattr(values, "detach") else np.asarray(values)
        return self.tensor(array) if array.ndim == 1 and array.dtype.kind not in "OUSTb" else array

    def optional(self, value: TensorLike | None, real: bool = False) -> Map | None:
        return None if value is None else self.tensor(value, real)

    def out(self, out: Out) -> Map:
        if isinstance(out, Buffer):
            return self._place(out, 0)
        return self._place(out.buffer, out.offset) | {"bytes": out.nbytes}

    def _stage(self, buffer: Buffer | None) -> None:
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

    def call(self, method: str, arguments: Map, result_bytes: int = 0) -> Steps[Map]:
        """`result_bytes` bounds the results that have no place yet."""
        if result_bytes < SHARED_BYTES:
            if not self.large:
                return (yield Call(method, arguments))
            result_bytes = 0
        start = sum(aligned(array.nbytes) for _, array in self.large) if self.large else 0
        pool = Pool.of(self.session, "host")
        if not (buffer := pool.take(start + result_bytes)):
            with contextlib.suppress(*NO_ROOM):
                buffer = yield from pool.make(start + result_bytes)
        if start:
            self._stage(buffer)
        if buffer and result_bytes:
            arguments = arguments | {"out": {"buffer": buffer.handle.number, "offset": start}}
        call = Call(method, arguments)
        try:
            return (yield call)
        finally:
            if buffer and call.done:
                if result_bytes and not call.error:
                    self.borrowed = pool, buffer, result_bytes
                else:
                    pool.give_back(buffer)

    def results(self, wires: list[Map]) -> list[Any]:
        if not self.borrowed:
            return list(map(self._result, wires))
        pool, buffer, size = self.borrowed
        lent = pool.lend(buffer, size)
        memory = buffer.mapping if lent is None else lent
        arrays = []
        for wire in wires:
            if wire.get("buffer") != buffer.handle.number:
                arrays.append(self._result(wire))
                continue
            view: Any = np.ndarray(wire["shape"], DTYPES[wire["dtype"]], memory, wire["offset"])
            arrays.append(view.copy() if lent is None else view)
        if lent is None:
            pool.give_back(buffer)
        return arrays

    def _result(self, wire: Map) -> Any:
        dtype = DTYPES[wire["dtype"]]
        if "data" in wire:
            return np.ndarray(wire["shape"], dtype, bytearray(wire["data"]))
        tensor = self.named[wire["buffer"]].tensor(dtype, wire["shape"], wire["offset"])
        return np.asarray(tensor) if tensor.buffer.memory == "host" else tensor
