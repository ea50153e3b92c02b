"""Runs a plan's lookup in this process, on attached tables, on the CPU or on a GPU.

Filling in libhotrow's arguments would cost more than a small lookup, so they are made once, and a
call changes only the tensors in them.
"""

from __future__ import annotations

import ctypes

import torch
from torch import Tensor

from .._attach import library
from .._attach.view import View, encode_name
from ._exchange import DTYPE_NAMES
from ._misses import Misses
from ._plan import Batch, Plan

_NUMBERS = {dtype: library.DTYPES[name] for dtype, name in DTYPE_NAMES.items()}
_OUTPUT_TYPES = {dtype: number for dtype, number in _NUMBERS.items() if dtype.is_floating_point}


def _point(wire: library.Tensor, tensor: Tensor | None, device: torch.device) -> Tensor | None:
    """Gives the tensor that the caller must keep while `wire` is in use."""
    if tensor is None:
        wire.rank, wire.data = 0, None
        return None
    if not (tensor.device == device and tensor.is_contiguous()):
        tensor = tensor.to(device).contiguous()
    wire.dtype, wire.rank = _NUMBERS[tensor.dtype], 1
    wire.rows, wire.data = tensor.numel(), tensor.data_ptr()
    return tensor


def _form(batch: Batch) -> tuple[object, ...]:
    return batch.parts, batch.part_count, batch.lengths is None


class _Arguments:
    """For one thread at a time, and batches of one form."""

    def __init__(self, plan: Plan, batch: Batch) -> None:
        self.form = _form(batch)
        self.features = (library.Feature * len(plan.features))()
        for feature, read in zip(self.features, plan.features, strict=True):
            feature.table, feature.pool = encode_name(read.table), library.POOLS[read.pool]
            feature.if_generation = read.if_generation or 0
        self.outputs = (library.Output * len(plan.features))()
        self.args = library.GatherArgs(self.features, len(plan.features), outputs=self.outputs)
        self.args.bounds = library.BOUNDS[plan.bounds]
        self.args.concat = plan.pooled
        self.args.dims = (ctypes.c_uint64 * len(plan.features))(*(f.dim for f in plan.features))
        self.address = ctypes.addressof(self.args)
        self.pieces = [(f.ids, out) for f, out in zip(self.features, self.outputs, strict=True)]
        self.ids, self.output = self.pieces[0]
        self.bags, self.weights = self.features[0].offsets, self.features[0].weights
        if batch.part_count:
            jagged = library.Jagged(parts=batch.part_count)
            self.args.jagged = ctypes.pointer(jagged)
            self.ids, self.bags, self.weights = jagged.ids, jagged.lengths, jagged.weights
            for feature, part in zip(self.features, batch.parts, strict=True):
                feature.has_part, feature.part = True, part

    def share_out(self, counts: list[int], id_bytes: int, row_bytes: int) -> None:
        """Cuts the first feature's ids and output into a piece for each."""
        dtype, columns = self.ids.dtype, self.output.columns
        source, target = self.ids.data or 0, self.output.data or 0
        for (ids, output), count in zip(self.pieces, counts, strict=True):
            ids.dtype, ids.rank, ids.rows, ids.data = dtype, 1, count, source
            output.data, output.rows, output.columns = target, count, columns
            source += count * id_bytes
            target += count * row_bytes


class Gatherer:
    """Any thread."""

    def __init__(self, view: View, plan: Plan, device: torch.device) -> None:
        self.view = view
        self.on_gpu = device.type == "cuda"
        self.misses = Misses(view)
        self._device = device
        self._plan = plan
        self._idle: list[_Arguments] = []

    def _borrow(self, batch: Batch) -> _Arguments:
        try:
            arguments = self._idle.pop()
            if arguments.form == _form(batch):
                return arguments
        except IndexError:
            pass
        return _Arguments(self._plan, batch)

    def gather(self, batch: Batch, like: Tensor, wait: bool = True) -> Tensor:
        """On a GPU it works on the current stream. Without `wait`, what fails there gives NaN, and
        the view keeps the cause."""
        dtype = like.dtype
        if dtype not in _OUTPUT_TYPES:
            return self.gather(batch, like.new_empty(0, dtype=torch.float32), wait).to(dtype)
        arguments = self._borrow(batch)
        rows, columns = self._plan.shape(batch)
        output = like.new_empty(rows, columns)
        wire = arguments.output
        wire.data, wire.rows, wire.columns = output.data_ptr(), rows, columns
        arguments.args.dtype, arguments.args.wait = _OUTPUT_TYPES[dtype], wait
        device = self._device
        inputs = (
            _point(arguments.ids, batch.ids, device),
            _point(arguments.bags, batch.lengths if batch.part_count else batch.offsets, device),
            _point(arguments.weights, batch.weights, device),
        )
        if batch.is_shared_out:
            counts = self._plan.counts(batch)
            arguments.share_out(counts, batch.ids.itemsize, columns * dtype.itemsize)
        # torch.cuda.current_stream() would take several microseconds.
        stream = torch._C._cuda_getCurrentRawStream(device.index) if self.on_gpu else None
        self.view.gather(arguments.address, stream)
        del inputs
        self._idle.append(arguments)
        return output
