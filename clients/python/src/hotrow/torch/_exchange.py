"""Runs a module's lookup through a pooled buffer, on the GPU for a CUDA module.

Inputs are copied in on the caller's stream, and only that stream is waited for. The output is
copied out on it too, so it is an ordinary tensor; an event keeps the buffer until that is done.
"""

from __future__ import annotations

import itertools
import math
import warnings
from dataclasses import dataclass

import torch

from .. import _cuda, _tables, errors
from .._buffers import Buffer, Pool, aligned
from .._session import Call, Map, Session, Steps
from .._types import Bounds
from ._plan import Batch, Plan

DTYPE_NAMES = {
    torch.float32: "float32",
    torch.float16: "float16",
    torch.bfloat16: "bfloat16",
    torch.int32: "int32",
    torch.int64: "int64",
}


@dataclass
class Request:
    """`tensors` are flat. They belong to `jagged` if there are `parts`, and else to the features,
    which take `counts` ids each if there are several."""

    features: list[Map]
    tensors: dict[str, torch.Tensor]
    shape: tuple[int, int]  # of the output
    bounds: Bounds
    parts: int = 0
    counts: list[int] | None = None


def describe(plan: Plan, batch: Batch) -> Request:
    features = []
    for position, read in enumerate(plan.features):
        feature: Map = {"table": read.table}
        if read.pool:
            feature["pool"] = read.pool
        if read.if_generation is not None:
            feature["if_generation"] = read.if_generation
        if batch.parts and batch.parts[position] != position:
            feature["part"] = batch.parts[position]
        features.append(feature)
    if batch.lengths is not None and not batch.part_count:
        counts = plan.counts(batch)
        return Request(features, {"ids": batch.ids}, plan.shape(batch), plan.bounds, counts=counts)
    named = zip(("ids", "offsets", "lengths", "weights"), batch, strict=False)
    tensors = {name: tensor for name, tensor in named if tensor is not None}
    return Request(features, tensors, plan.shape(batch), plan.bounds, batch.part_count)


class _Block:
    """A buffer as a tensor."""

    def __init__(self, buffer: Buffer) -> None:
        self.last_read: torch.cuda.Event | None = None
        if buffer.memory == "host":
            self.bytes = torch.frombuffer(buffer.mapping, dtype=torch.uint8)
        else:
            self.bytes = torch.as_tensor(_Exported(buffer), device=f"cuda:{buffer.mapping.ordinal}")
            self.last_read = torch.cuda.Event()  # type: ignore[no-untyped-call]

    def view(self, offset: int, dtype: torch.dtype, count: int) -> torch.Tensor:
        return self.bytes[offset : offset + count * dtype.itemsize].view(dtype)

    def record(self) -> None:
        if self.last_read:
            self.last_read.record(torch.cuda.current_stream(self.bytes.device))

    def wait(self) -> None:
        if self.last_read:
            self.last_read.synchronize()


class _Exported:
    """Keeps the mapping but not the buffer, which holds the tensor that holds this."""

    def __init__(self, buffer: Buffer) -> None:
        self.mapping = buffer.mapping
        whole = buffer.tensor("uint8", (buffer.bytes,))
        self.__cuda_array_interface__ = whole.__cuda_array_interface__


def _open_gpu_pool(session: Session, ordinal: int) -> Steps[Pool]:
    """Processes may number the GPUs differently, so the daemon's is found by its UUID."""
    own = _cuda.device_uuid(ordinal)
    served = [each["uuid"] for each in (yield from _tables.hello(session))["devices"]]
    if own not in served:
        raise errors.Unavailable(f"the daemon does not serve cuda:{ordinal}, which is {own}")
    pool = Pool("gpu", served.index(own))
    pool.give_back((yield from pool.make(1)))
    return pool


def _choose_pool(session: Session, device: torch.device) -> Steps[Pool]:
    if device.type != "cuda":
        return Pool.of(session, "host")
    name = f"cuda:{device.index}"
    if name not in session.pools:
        try:
            session.pools.setdefault(name, (yield from _open_gpu_pool(session, device.index)))
        except errors.Unavailable as error:
            warnings.warn(f"CUDA tensors will pass through the host: {error}", stacklevel=1)
            session.pools[name] = Pool.of(session, "host")
    return Pool.of(session, name)


def _borrow(
    session: Session, device: torch.device, size: int
) -> Steps[tuple[Pool, Buffer, _Block]]:
    pool = yield from _choose_pool(session, device)
    buffer = pool.take(size) or (yield from pool.make(size))
    if not buffer.attachment:
        with torch.inference_mode(False):
            buffer.attachment = _Block(buffer)
    buffer.attachment.wait()
    return pool, buffer, buffer.attachment


def _input_bytes(request: Request) -> int:
    return sum(aligned(tensor.nbytes) for tensor in request.tensors.values())


def _stage(request: Request, buffer: Buffer, block: _Block) -> Map:
    wires: Map = {}
    offset = 0
    for name, tensor in request.tensors.items():
        block.view(offset, tensor.dtype, tensor.numel()).copy_(tensor)
        wires[name] = {
            "dtype": DTYPE_NAMES[tensor.dtype],
            "shape": [tensor.numel()],
            "buffer": buffer.handle.number,
            "offset": offset,
        }
        offset += aligned(tensor.nbytes)
    block.record()
    block.wait()
    return _place(request, wires) | {"bounds": request.bounds}


def _place(request: Request, wires: Map) -> Map:
    if request.parts:
        return {"features": request.features, "jagged": wires | {"parts": request.parts}}
    if request.counts is None:
        return {"features": [request.features[0] | wires]}
    size = request.tensors["ids"].itemsize
    starts = itertools.accumulate(request.counts, initial=0)
    return {
        "features": [
            feature | {"ids": wires["ids"] | {"shape": [count], "offset": start * size}}
            for feature, count, start in zip(request.features, request.counts, starts, strict=False)
        ]
    }


def _rows(wire: Map, block: _Block, dtype: torch.dtype, columns: int) -> torch.Tensor:
    shape = wire["shape"]
    if shape[1] != columns:
        raise errors.Conflict(f"the tables give {shape[1]} columns, not {columns}")
    return block.view(wire["offset"], dtype, math.prod(shape)).view(shape)


def lookup(
    session: Session, request: Request, like: torch.Tensor, ticket: int | None = None
) -> Steps[torch.Tensor]:
    """The output has the dtype and the device of `like`."""
    dtype = like.dtype if like.dtype in DTYPE_NAMES else torch.float32
    start = _input_bytes(request) if ticket is None else 0
    concat = request.counts is None
    gaps = 0 if concat else aligned(1) * len(request.features)
    size = start + math.prod(request.shape) * dtype.itemsize + gaps
    pool, buffer, block = yield from _borrow(session, like.device, size)
    arguments = _stage(request, buffer, block) if ticket is None else {"ticket": ticket}
    out = {"buffer": buffer.handle.number, "offset": start}
    call = Call("lookup", arguments | {"dtype": DTYPE_NAMES[dtype], "concat": concat, "out": out})
    try:
        pieces = [_rows(wire, block, dtype, request.shape[1]) for wire in (yield call)["outputs"]]
        joined = pieces[0] if concat else torch.cat(pieces)
        output = joined.to(like.device, like.dtype, copy=concat)
        block.record()
        return output
    finally:
        if call.done:
            pool.give_back(buffer)


@dataclass
class Prefetch:
    """A prefetch that has been sent, and the buffer with its inputs."""

    request: Request
    session: Session
    call: Call
    pool: Pool
    buffer: Buffer


def prefetch(session: Session, request: Request, like: torch.Tensor) -> Steps[Prefetch]:
    pool, buffer, block = yield from _borrow(session, like.device, _input_bytes(request))
    call = Call("prefetch", _stage(request, buffer, block), detached=True)
    try:
        yield call
    except errors.Error:
        if not call.sent:
            raise
    return Prefetch(request, session, call, pool, buffer)


def finish(session: Session, started: Prefetch, like: torch.Tensor) -> Steps[torch.Tensor]:
    """A prefetch only saves time: if it failed or its ticket has ended, a plain lookup decides."""
    if started.session is session:
        try:
            try:
                ticket = (yield started.call)["ticket"]
            finally:
                if started.call.done:
                    started.pool.give_back(started.buffer)
            output = yield from lookup(session, started.request, like, ticket.number)
            ticket.ended()
            return output
        except errors.Disconnected:
            raise
        except errors.Error:
            pass
    return (yield from lookup(session, started.request, like))
