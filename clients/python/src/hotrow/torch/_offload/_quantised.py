"""TorchRec's quantised collections. One stays in the model, and its FBGEMM kernels give way.

So its own `forward` still orders the features, and runs a subclass's managed collisions or
feature processors. A kernel serves several tables, for each of which the collection also has a
bare module with views of the kernel's memory: those are its `state_dict`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from .._plan import Batch, Read
from .._stand_in import Identity, StandIn, integers
from .._weights import read_table
from ._offloaded import compare_with_checkpoint
from ._packed import BITS, FLOATS, HEAD_BYTES, PackedWeight, Packing

_KERNEL = "IntNBitTableBatchedEmbeddingBagsCodegen"
_POOLS = {0: "sum", 1: "mean", 2: None}  # by FBGEMM's PoolingMode
_OUTPUTS = torch.float32, torch.float16, torch.bfloat16
_ENTRIES = "weight", "weight_qscale", "weight_qbias"


def is_quantised(module: Any) -> bool:
    bases = type(module).__mro__
    is_torchrecs = any(kind.__module__ == "torchrec.quant.embedding_modules" for kind in bases)
    return is_torchrecs and not is_offloaded(module)


def is_offloaded(module: nn.Module) -> bool:
    return any(isinstance(each, Kernel) for each in vars(module).get("_emb_modules", ()))


def _folder(collection: Any) -> Any:
    is_pooled = "embedding_bags" in collection._modules
    return collection.embedding_bags if is_pooled else collection.embeddings


def why_quantised_stays(collection: Any) -> str | None:
    if collection.output_dtype() not in _OUTPUTS:
        return "for outputs that are not floats"
    for kernel in collection._emb_modules:
        if type(kernel).__name__ != _KERNEL or kernel.scale_bias_size_in_bytes != HEAD_BYTES:
            return "for virtual tables, or a kernel of its own"
        if kernel.index_remappings_array.numel() or kernel.index_remapping_hash_table.numel():
            return "for ids that are remapped after pruning"
        if any(spec[3].value not in BITS.keys() | FLOATS.keys() for spec in kernel.embedding_specs):
            return "for rows that are not int8, int4, int2, float16 or float32"
        if _POOLS[kernel.pooling_mode] == "mean" and collection.is_weighted():
            return "for a weighted mean"
    return None


def packed_weights(collection: Any) -> Iterator[tuple[str, PackedWeight]]:
    """By the tables' names in the collection."""
    for kernel in collection._emb_modules:
        views = kernel.split_embedding_weights_with_scale_bias(0)
        for (name, _, dim, kind, _), view in zip(kernel.embedding_specs, views, strict=True):
            yield name, PackedWeight(view[0], Packing(kind.value, dim))


def kernel_calls(collection: Any, features: Any) -> list[tuple[StandIn, tuple[Any, ...]]]:
    """Copies of what the collection's `forward` will give each of its kernels."""
    if {"_managed_collision_collection", "feature_processor"} & collection._modules.keys():
        raise TypeError("managed collisions and feature processors change a batch: prefetch none")
    order = [features.keys().index(name) for name in collection._feature_names]
    parts = features.permute(order).split(collection._feature_splits)
    weighted = "embedding_bags" in collection._modules and collection.is_weighted()
    return [
        (kernel, (part.values(), part.offsets(), part.weights() if weighted else None))
        for kernel, part in zip(collection._emb_modules, parts, strict=True)
    ]


def _are_equal(ours: Tensor | None, theirs: Tensor | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    return ours.shape == theirs.shape and bool((ours == theirs).all())


class Kernel(StandIn):
    """Takes what FBGEMM's does: the bags of one feature after another."""

    def __init__(self, kernel: Any, tables: Mapping[str, str], **arguments: Any) -> None:
        super().__init__(device=kernel.current_device, **arguments)
        self._kind = type(kernel)
        self._specs = list(kernel.embedding_specs)
        self._settings = {
            "feature_table_map": kernel.feature_table_map,
            "pooling_mode": kernel.pooling_mode,
            "row_alignment": kernel.row_alignment,
            "output_dtype": type(self._specs[0][3]).from_int(kernel.output_dtype),
        }
        self._pool = _POOLS[kernel.pooling_mode]
        self._tables = [tables[spec[0]] for spec in self._specs]
        self._parts = tuple(range(len(kernel.feature_table_map)))
        self._bind()

    def _reads(self) -> list[Read]:
        numbers = self._settings["feature_table_map"]
        return [Read(self._tables[n], self._specs[n][2], self._pool) for n in numbers]

    def _batch(  # type: ignore[override]
        self, indices: Tensor, offsets: Tensor, weights: Tensor | None
    ) -> Batch:
        ids, lengths = integers(indices, "indices"), integers(offsets, "offsets").diff()
        if not self._pool:
            return Batch(ids, None, lengths.view(len(self._parts), -1).sum(1).cpu())
        weights = None if weights is None else weights.detach().float()
        return Batch(ids, None, lengths, weights, self._parts, len(self._parts))

    def _identify(self, inputs: tuple[Any, ...]) -> Identity:
        """By their values, since the collection makes new tensors at each call."""
        for identity, (prefetched, _) in list(self._ahead.items()):
            if all(map(_are_equal, cast(tuple[Any, ...], prefetched), inputs)):
                return identity
        return super()._identify(inputs)

    def forward(
        self, indices: Tensor, offsets: Tensor, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return self._look_up(indices, offsets, per_sample_weights)

    def empty_original(self) -> Any:
        """FBGEMM's kernel, on this one's device, with rows of zeros."""
        device = self._like.device
        location = type(self._specs[0][4])["HOST" if device.type == "cpu" else "DEVICE"]
        specs = [(*spec[:4], location) for spec in self._specs]
        kernel = self._kind(specs, device=device, **self._settings)
        kernel.initialize_weights()
        return kernel


class PackedTable(nn.Module):  # type: ignore[misc]
    """In place of the bare module. It packs the daemon's rows whenever its entries are read."""

    def __init__(self, views: nn.Module, weight: PackedWeight, kernel: Kernel, table: str) -> None:
        super().__init__()
        self.table = table
        self.num_embeddings, self.embedding_dim = weight.num_embeddings, weight.embedding_dim
        self._packing = weight.packing
        self._row_bytes = weight.weight.shape[1]
        self._uneven = weight.uneven_rows()
        self._kernel = (kernel,)  # so that it is no child here too
        self._is_split = "weight_qscale" in views._buffers
        self._wrapper = type(views.weight) if hasattr(views.weight, "elem") else None

    @property
    def client(self) -> Any:
        return self._kernel[0].client

    def _heads(self, start: int, rows: Tensor) -> Tensor | None:
        """A row that does not use all its codes gets back its own, unless it has been changed."""
        if self._packing.kind in FLOATS:
            return None
        heads, (ids, kept) = self._packing.find_heads(rows), self._uneven
        first, last = torch.searchsorted(ids, ids.new_tensor([start, start + len(rows)])).tolist()
        if first < last:
            places, kept = ids[first:last] - start, kept[first:last]
            trial = torch.zeros(len(places), self._row_bytes, dtype=torch.uint8, device="cpu")
            self._packing.encode(rows[places], kept, trial)
            fits = (self._packing.decode(trial) == rows[places]).all(1)
            heads[places[fits]] = kept[fits]
        return heads

    def pack(self, packed: Tensor) -> Tensor:
        generation = self._kernel[0]._generations.get(self.table)
        for start, rows in read_table(self.client, self.table, self, generation):
            piece = torch.zeros(len(rows), self._row_bytes, dtype=torch.uint8, device="cpu")
            self._packing.encode(rows, self._heads(start, rows), piece)
            packed[start : start + len(rows)] = piece
        return packed

    def views(self, packed: Tensor) -> dict[str, Tensor | None]:
        """As TorchRec names them."""
        packing = self._packing
        entries: dict[str, Tensor | None] = {"weight": packed}
        if self._is_split and packing.kind in FLOATS:
            floats = packed[:, : packing.dim * FLOATS[packing.kind].itemsize]
            entries = dict(zip(_ENTRIES, (floats, None, None), strict=True))
        elif self._is_split:
            codes = packed[:, HEAD_BYTES:][:, : packing.dim * BITS[packing.kind] // 8]
            scale, bias = packed[:, :HEAD_BYTES].view(torch.float16).split(1, dim=1)
            entries = dict(zip(_ENTRIES, (codes, scale, bias), strict=True))
        if self._wrapper:
            entries["weight"] = self._wrapper(entries["weight"])
        return entries

    def _zeros(self) -> Tensor:
        shape, device = (self.num_embeddings, self._row_bytes), self._kernel[0]._like.device
        return torch.zeros(shape, dtype=torch.uint8, device=device)

    @property
    def weight(self) -> Tensor | None:
        return self.views(self.pack(self._zeros()))["weight"]

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Copies, since PyTorch saves no views of one memory that differ in type."""
        for name, view in self.views(self.pack(self._zeros())).items():
            if view is not None:
                state[prefix + name] = view.clone() if self._is_split else view

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        given = {name: state.pop(prefix + name) for name in _ENTRIES if prefix + name in state}
        if given and not any(each.is_meta for each in given.values()):
            packed = self._zeros()
            views = {name: view for name, view in self.views(packed).items() if view is not None}
            if _layout(given) == _layout(views):
                for name, view in views.items():
                    view.copy_(given[name])
                weight = PackedWeight(packed, self._packing)
                compare_with_checkpoint(self, prefix + "weight", weight, rest[-1])
            else:
                rest[-1].append(f"{prefix}* must be {_layout(views)}, not {_layout(given)}.")
        super()._load_from_state_dict(state, prefix, *rest)


def _layout(entries: Mapping[str, Tensor]) -> dict[str, tuple[object, ...]]:
    return {name: (each.dtype, *each.shape) for name, each in entries.items()}


class Kernels(nn.ModuleList):  # type: ignore[misc]
    """A collection with `register_tbes` saves its kernels' memory too, and so its rows twice."""

    def __init__(self, kernels: list[Kernel], tables: dict[str, PackedTable], saved: bool) -> None:
        super().__init__(kernels)
        self._tables = tables
        self._saved = saved

    def originals(self) -> tuple[list[Any], dict[str, nn.Module]]:
        """FBGEMM's kernels with their rows, and the bare modules."""
        kernels, modules = [each.empty_original() for each in self], {}
        for kernel in kernels:
            views = kernel.split_embedding_weights_with_scale_bias(0)
            for (name, *_), (packed, *_) in zip(kernel.embedding_specs, views, strict=True):
                table, modules[name] = self._tables[name], nn.Module()
                for entry, view in table.views(table.pack(packed)).items():
                    modules[name].register_buffer(entry, view)
        return kernels, modules

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        if self._saved:
            state.update(nn.ModuleList(self.originals()[0]).state_dict(prefix=prefix))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """The tables' own entries have the same rows, and are compared."""
        for key in [key for key in state if self._saved and key.startswith(prefix)]:
            del state[key]
        super()._load_from_state_dict(state, prefix, *rest)


def stand_in_kernels(
    collection: Any,
    weights: Mapping[str, PackedWeight],
    tables: Mapping[str, str],
    **arguments: Any,
) -> Kernels:
    """`weights` and `tables` are by the names in the collection, which is not changed yet."""
    dtype, folder = collection.output_dtype(), _folder(collection)
    kernels = [Kernel(each, tables, dtype=dtype, **arguments) for each in collection._emb_modules]
    packed = {
        name: PackedTable(folder[name], weights[name], kernel, tables[name])
        for kernel in kernels
        for name, *_ in kernel._specs
    }
    return Kernels(kernels, packed, collection.register_tbes)


def install_kernels(collection: Any, kernels: Kernels) -> None:
    collection._emb_modules, collection.tbes = list(kernels), kernels
    collection._table_name_to_quantized_weights = None  # a second copy of the rows
    _folder(collection).update(kernels._tables)


def install_originals(collection: Any, kernels: list[Any], modules: dict[str, nn.Module]) -> None:
    collection._emb_modules, collection.tbes = kernels, nn.ModuleList(kernels)
    if not collection.register_tbes:
        del collection.tbes
    _folder(collection).update(modules)
