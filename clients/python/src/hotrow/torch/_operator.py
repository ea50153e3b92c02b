"""`torch.ops.hotrow.lookup`, which stands for a lookup in compiled and exported graphs.

clients/torch has the same operator in C++, for processes without Python. Where both are loaded this
one serves, since only it can tell the compiler not to fold a lookup, and reach a module's client.

The compiler may capture the operator in a CUDA graph. For a lookup on a GPU that needs the host at
each call, as a request does, a compiled graph has the overload `uncaptured` in its place.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import errors
from .._base import default_socket
from .._client import Client
from ._keyed import KeyedJaggedTensor
from ._plan import Batch, Plan
from ._reader import Reader, numbered_reader

_SIGNATURE = (
    "(Tensor ids, Tensor? offsets, Tensor? lengths, Tensor? weights, int[]? parts, "
    "int part_count, Tensor like, str plan) -> Tensor"
)
# Before 2.8 an operator cannot keep itself out of the compiler's CUDA graphs.
AVAILABLE = hasattr(torch.Tag, "cudagraph_unsafe")

_exported: dict[tuple[str, str], Reader] = {}  # by socket and plan
_clients: dict[str, Client] = {}  # by socket


def reader_for(text: str) -> Reader:
    plan = Plan.parse(text)
    if plan.reader is not None:
        return numbered_reader(plan.reader)
    socket = plan.socket or default_socket()
    if (socket, text) not in _exported:
        client = _clients.setdefault(socket, Client(socket))
        _exported.setdefault((socket, text), Reader(client, plan))
    return _exported[socket, text]


def _lookup(
    ids: Tensor,
    offsets: Tensor | None,
    lengths: Tensor | None,
    weights: Tensor | None,
    parts: Sequence[int] | None,
    part_count: int,
    like: Tensor,
    plan: str,
) -> Tensor:
    batch = Batch(ids, offsets, lengths, weights, tuple(parts or ()), part_count)
    # An exported graph may be AOTInductor's, which goes on after an exception, with no tensor.
    deferred = errors.Error if Plan.parse(plan).reader is None else errors.OutOfBounds
    return reader_for(plan).look_up_in_graph(batch, like, deferred)


def _fake(
    ids: Tensor,
    offsets: Tensor | None,
    lengths: Tensor | None,
    weights: Tensor | None,
    parts: Sequence[int] | None,
    part_count: int,
    like: Tensor,
    plan: str,
) -> Tensor:
    batch = Batch(ids, offsets, lengths, weights, tuple(parts or ()), part_count)
    return like.new_empty(Plan.parse(plan).shape(batch))


def _exporting() -> bool:
    return bool(torch.compiler.is_exporting())


def _attaches(text: str, gpu: int) -> bool:
    try:
        return reader_for(text).gatherer(torch.device("cuda", gpu)) is not None
    except errors.Error:
        return False


# Dynamo must run these, and not trace them: it takes is_exporting() to be true whenever it traces.
# The mark is that of torch.compiler.assume_constant_result(), which would take seconds to import.
_exporting._dynamo_marked_constant = True  # type: ignore[attr-defined]
_attaches._dynamo_marked_constant = True  # type: ignore[attr-defined]


def record(reader: Reader, batch: Batch, like: Tensor) -> Tensor:
    """Calls the operator, so that whatever is tracing sees the lookup."""
    if not AVAILABLE:
        raise RuntimeError("to export a lookup in hotrowd, use PyTorch 2.8 or later")
    ids, offsets, lengths, weights, parts, part_count = batch
    operator, plan = torch.ops.hotrow.lookup.default, reader.local_text
    if _exporting():
        plan = reader.portable_text
    elif like.is_cuda and not _can_be_captured(batch, plan, like):
        operator = torch.ops.hotrow.lookup.uncaptured
    output: Tensor = operator(
        ids, offsets, lengths, weights, list(parts) if parts else None, part_count, like, plan
    )
    return output


def _can_be_captured(batch: Batch, plan: str, like: Tensor) -> bool:
    for tensor in batch.ids, batch.offsets, batch.lengths, batch.weights:
        if tensor is not None and tensor.device != like.device:
            return False
    return _attaches(plan, like.device.index)


def _register() -> torch.library.Library:
    with contextlib.suppress(OSError):
        ctypes.CDLL("libhotrow_torch.so", os.RTLD_NOLOAD).hotrow_torch_unregister()
    library = torch.library.Library("hotrow", "FRAGMENT")  # type: ignore[no-untyped-call]
    # The same ids may give other rows the next time. Without the first tag, a lookup of constant
    # ids is folded into the rows of that moment.
    tags = torch.Tag.nondeterministic_seeded, torch.Tag.pt2_compliant_tag
    for name, more in ("lookup", ()), ("lookup.uncaptured", (torch.Tag.cudagraph_unsafe,)):
        library.define(name + _SIGNATURE, tags=tags + more)
        library.impl(name, _lookup, "CompositeExplicitAutograd")
        torch.library.register_fake(f"hotrow::{name}", _fake, lib=library)
    # A saved program has its example inputs.
    torch.serialization.add_safe_globals([KeyedJaggedTensor])
    return library


_library = _register() if AVAILABLE else None
