"""Moves a model's tables into the daemon.

Workers may all do so at once. A table is written in pieces, each atomic, so a piece in the daemon
is still zeros or some worker's copy; anything else means that the table is not this model's.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch import nn

from .. import errors
from .._buffers import bfloat16
from .._client import Client
from .._types import Feature
from ._exchange import DTYPE_NAMES
from ._modules import Embedding, EmbeddingBag, EmbeddingBagCollection

Model = TypeVar("Model", bound=nn.Module)
Source: TypeAlias = nn.Embedding | nn.EmbeddingBag

_PIECE_VALUES = 1 << 22
_LEVELS = {"int8": 255, "int4": 15}


def _pieces(source: Source) -> Iterator[tuple[Any, torch.Tensor]]:
    step = _PIECE_VALUES // source.embedding_dim
    for start in range(0, source.num_embeddings, step):
        rows = source.weight.detach()[start : start + step]
        if source.max_norm is not None:
            every = torch.arange(len(rows), device=rows.device)
            rows = torch.embedding_renorm_(rows.clone(), every, source.max_norm, source.norm_type)
        yield np.arange(start, start + len(rows)), rows.cpu()


def _to_numpy(rows: torch.Tensor) -> Any:
    if rows.dtype == torch.bfloat16:
        return rows.contiguous().view(torch.int16).numpy().view(bfloat16)
    return rows.numpy()


def _agree(stored: torch.Tensor, rows: torch.Tensor, row_type: str) -> bool:
    if row_type not in _LEVELS:
        rounded = rows.float().to(getattr(torch, row_type)).float()
        return bool(torch.equal(stored, rounded) or stored.allclose(rounded, 0, 0, equal_nan=True))
    low, high = rows.float().aminmax(dim=1, keepdim=True)
    step = (high - low) / _LEVELS[row_type] + torch.maximum(low.abs(), high.abs()) / 512
    return bool(((stored - rows).abs() <= step + 1e-6).all())


def _upload(client: Client, table: str, source: Source, options: dict[str, Any]) -> None:
    defaults: dict[str, Any] = {"row_type": DTYPE_NAMES.get(source.weight.dtype, "float32")}
    created = False
    with contextlib.suppress(errors.Exists):
        client.create(table, source.embedding_dim, source.num_embeddings, **defaults | options)
        created = True
    described = _describe(client, table, source)
    for ids, rows in _pieces(source):
        if not created:
            found = client.lookup(Feature(table, ids))
            stored = torch.from_numpy(found.outputs[0])
            if not found.missing[0] and _agree(stored, rows, described["row_type"]):
                continue
            if found.missing[0] or stored.any():
                raise errors.Exists(
                    f'table "{table}" holds other rows than the model: give another prefix, drop '
                    "the table, or pass upload=False to use it as it is"
                )
        client.update(table, ids, _to_numpy(rows), if_generation=described["generation"])


def _describe(client: Client, table: str, source: Source) -> dict[str, Any]:
    described = client.tables().get(table)
    if not described:
        raise errors.NotFound(f'there is no table "{table}"')
    rows, dim = described["rows"], described["dim"]
    if dim != source.embedding_dim or (
        described["keys"] == "dense" and rows < source.num_embeddings
    ):
        raise errors.Conflict(
            f'table "{table}" is {rows} x {dim}, '
            f"but the model's is {source.num_embeddings} x {source.embedding_dim}"
        )
    return described


class _Mover:
    def __init__(self, client: Client, prefix: str, upload: bool, options: dict[str, Any]) -> None:
        self.client = client
        self.prefix = prefix
        self.upload = upload
        self.options = options
        self.tables: dict[tuple[int, float | None], str] = {}

    def table_for(self, path: str, source: Source) -> str:
        """Modules that share a weight share a table."""
        key = id(source.weight), source.max_norm
        if key not in self.tables:
            table = self.prefix + re.sub(r"[^\w./-]", "_", path, flags=re.ASCII)
            if self.upload and not source.weight.is_meta:
                _upload(self.client, table, source, self.options)
            else:
                _describe(self.client, table, source)
            self.tables[key] = table
        return self.tables[key]

    def placement(self, source: Source) -> dict[str, Any]:
        device = "cpu" if source.weight.is_meta else source.weight.device
        return {"client": self.client, "device": device, "dtype": source.weight.dtype}

    def stand_in(self, path: str, module: Any) -> nn.Module | None:
        forward = type(module).forward
        if hasattr(module, "embedding_bag_configs") and hasattr(module, "embedding_bags"):
            configs = module.embedding_bag_configs()
            bags = {config.name: module.embedding_bags[config.name] for config in configs}
            names = [self.table_for(f"{path}.embedding_bags.{n}", bag) for n, bag in bags.items()]
            placement = self.placement(bags[configs[0].name])
            return EmbeddingBagCollection(
                configs, module.is_weighted(), table_names=names, **placement
            )
        if forward is not nn.Embedding.forward and forward is not nn.EmbeddingBag.forward:
            return None
        arguments: dict[str, Any] = self.placement(module) | {
            "num_embeddings": module.num_embeddings,
            "embedding_dim": module.embedding_dim,
            "padding_idx": module.padding_idx,
            "table": self.table_for(path, module),
        }
        if forward is nn.Embedding.forward:
            return Embedding(**arguments)
        return EmbeddingBag(
            mode=module.mode, include_last_offset=module.include_last_offset, **arguments
        )

    def find(self, parent: nn.Module, path: str) -> Iterator[tuple[nn.Module, str, nn.Module]]:
        for name, child in parent._modules.items():
            if child is None:
                continue
            if (stand_in := self.stand_in(path + name, child)) is not None:
                yield parent, name, stand_in.train(child.training)
            else:
                yield from self.find(child, f"{path}{name}.")


def offload(
    model: Model, client: Client, *, prefix: str = "", upload: bool = True, **options: Any
) -> Model:
    """Moves the embedding modules inside `model` into the daemon, in place, and returns the model.

    A table is named `prefix` and then its module's path. One that is there already must hold the
    same rows. With `upload=False`, or for weights on the meta device, the daemon's tables are used
    as they are. The options are those of `Client.create`. After an error the model is unchanged.
    """
    found = list(_Mover(client, prefix, upload, options).find(model, ""))
    if not found:
        raise ValueError("there is no Embedding, EmbeddingBag or collection inside the model")
    for parent, name, stand_in in found:
        setattr(parent, name, stand_in)
    return model
