"""Writes a module's weight to a table, or checks the table that is there.

Workers may all do so at once. A table is written in pieces, each atomic, so a piece in the daemon
is still zeros or some worker's copy; anything else means that the table is not this model's. In a
remote table that holds for each row.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import nn

from .. import errors
from .._client import Client
from .._types import Feature
from ._exchange import DTYPE_NAMES

Source: TypeAlias = nn.Embedding | nn.EmbeddingBag

_PIECE_VALUES = 1 << 22
_LEVELS = {"int8": 255, "int4": 15}


def _pieces(source: Source) -> Iterator[tuple[Any, torch.Tensor]]:
    step = _PIECE_VALUES // source.embedding_dim
    weight = source.weight.detach()
    for start in range(0, source.num_embeddings, step):
        rows = weight[start : start + step]
        if rows.element_size() == 1:  # NumPy has no float8.
            rows = rows.float()
        if source.max_norm is not None:
            every = torch.arange(len(rows), device=rows.device)
            rows = torch.embedding_renorm_(rows.clone(), every, source.max_norm, source.norm_type)
        yield np.arange(start, start + len(rows)), rows.cpu()


def _agree(stored: torch.Tensor, rows: torch.Tensor, row_type: str) -> torch.Tensor:
    """For each row."""
    if row_type not in _LEVELS:
        rounded = rows.float().to(getattr(torch, row_type)).float()
        if torch.equal(stored, rounded):
            return torch.ones(len(rows), dtype=torch.bool, device=rows.device)
        return stored.isclose(rounded, 0, 0, equal_nan=True).all(dim=1)
    low, high = rows.float().aminmax(dim=1, keepdim=True)
    step = (high - low) / _LEVELS[row_type] + torch.maximum(low.abs(), high.abs()) / 512
    return ((stored - rows).abs() <= step + 1e-6).all(dim=1)


def upload_table(client: Client, table: str, source: Source, options: dict[str, Any]) -> None:
    defaults: dict[str, Any] = {"row_type": DTYPE_NAMES.get(source.weight.dtype, "float32")}
    created = False
    with contextlib.suppress(errors.Exists):
        client.create(table, source.embedding_dim, source.num_embeddings, **defaults | options)
        created = True
    described = describe_table(client, table, source)
    remote = described.get("remote")  # Then `create` may have joined the fleet's table.
    for ids, rows in _pieces(source):
        if remote or not created:
            found = client.lookup(Feature(table, ids))
            stored = torch.from_numpy(found.outputs[0])
            same = _agree(stored, rows, described["row_type"])
            if not found.missing[0] and same.all():
                continue
            if found.missing[0] or (stored[~same] if remote else stored).any():
                raise errors.Exists(
                    f'table "{table}" holds other rows than the model: give another name or '
                    "prefix, drop the table, or use it as it is (upload=False, or no weight)"
                )
        client.update(table, ids, rows, if_generation=described["generation"])


def describe_table(client: Client, table: str, source: Source) -> dict[str, Any]:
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
