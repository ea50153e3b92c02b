"""Holds a module's weight against the table that is in the daemon."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import nn

from .. import errors
from .._client import Client
from .._types import Feature


class Encoded:
    """A weight whose rows are bytes, until they are decoded."""

    max_norm = None
    norm_type = 2.0
    row_type = "float32"  # the narrowest that holds its values

    def __init__(self, weight: torch.Tensor, num_embeddings: int, embedding_dim: int) -> None:
        self.weight = weight
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim

    def decode(self, packed: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError

    def keeps_codes_in(self, row_type: str) -> bool:
        raise NotImplementedError

    def codes(self, packed: torch.Tensor) -> torch.Tensor:
        """As an update with the op "codes" takes them."""
        raise NotImplementedError


Source: TypeAlias = nn.Embedding | nn.EmbeddingBag | Encoded
Description: TypeAlias = dict[str, Any]

_PIECE_VALUES = 1 << 22
_LEVELS = {"int8": 255, "int4": 15}
_ARRIVAL_SECONDS = 2.0  # for the rest of another worker's write to a remote table


def scratch_name() -> str:
    """For a temporary table, which would hide any other of its name."""
    return f"upload/{uuid.uuid4().hex}"


def _slices(source: Source) -> Iterator[tuple[Any, torch.Tensor]]:
    step = _PIECE_VALUES // source.embedding_dim
    weight = source.weight.detach()
    for start in range(0, source.num_embeddings, step):
        rows = weight[start : start + step]
        yield np.arange(start, start + len(rows)), rows


def pieces(source: Source) -> Iterator[tuple[Any, torch.Tensor]]:
    for ids, rows in _slices(source):
        if isinstance(source, Encoded):
            rows = source.decode(rows)
        if rows.element_size() == 1:  # NumPy has no float8.
            rows = rows.float()
        if source.max_norm is not None:
            every = torch.arange(len(rows), device=rows.device)
            rows = torch.embedding_renorm_(rows.clone(), every, source.max_norm, source.norm_type)
        yield ids, rows.cpu()


def updates(
    source: Source, row_type: str
) -> Iterator[tuple[Any, torch.Tensor, Literal["set", "codes"]]]:
    """The ids, the values and the op of each write to a table of this row type."""
    if isinstance(source, Encoded) and source.keeps_codes_in(row_type):
        return ((ids, source.codes(rows).cpu(), "codes") for ids, rows in _slices(source))
    return ((ids, rows, "set") for ids, rows in pieces(source))


def _agree(stored: torch.Tensor, rows: torch.Tensor, row_type: str) -> torch.Tensor:
    """For each row."""
    if row_type == "float8":
        sizes = rows.float().abs()
        step = sizes / 16 + sizes.amax(dim=1, keepdim=True) / 2**17
        return ((stored - rows).abs() <= step).all(dim=1)
    if row_type not in _LEVELS:
        rounded = rows.float().to(getattr(torch, row_type)).float()
        if torch.equal(stored, rounded):
            return torch.ones(len(rows), dtype=torch.bool, device=rows.device)
        return stored.isclose(rounded, 0, 0, equal_nan=True).all(dim=1)
    low, high = rows.float().aminmax(dim=1, keepdim=True)
    step = (high - low) / _LEVELS[row_type] + torch.maximum(low.abs(), high.abs()) / 512
    return ((stored - rows).abs() <= step + 1e-6).all(dim=1)


def _read(client: Client, table: str, ids: Any, generation: int) -> torch.Tensor | None:
    """None if a row is missing."""
    found = client.lookup(Feature(table, ids, if_generation=generation))
    return None if found.missing[0] else torch.from_numpy(found.outputs[0])


def _is_blank(
    client: Client, table: str, described: Description, ids: Any, rows: torch.Tensor
) -> bool:
    """True for a piece of zeros, and False for one that has the rows. Anything else is `Exists`."""
    deadline = time.monotonic() + _ARRIVAL_SECONDS
    while (stored := _read(client, table, ids, described["generation"])) is not None:
        same = _agree(stored, rows, described["row_type"])
        if same.all() or not stored.any():
            return not same.all()
        if not described.get("remote") or stored[~same].any() or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    raise errors.Exists(
        f'table "{table}" holds other rows than the model: give another name or prefix, replace '
        "or drop the table, or use it as it is (upload=False, or no weight)"
    )


def awaits_rows(client: Client, table: str, described: Description, source: Source) -> bool:
    """False for a table that has the weight's rows, and True if it has zeros in their place."""
    check_shape(table, described, source)
    blank = [_is_blank(client, table, described, ids, rows) for ids, rows in pieces(source)]
    return any(blank)


def further_pieces(
    client: Client, table: str, described: Description, source: Source
) -> Iterator[tuple[Any, torch.Tensor]]:
    """The rows of a table that lie beyond the weight's."""
    step = _PIECE_VALUES // source.embedding_dim
    for start in range(source.num_embeddings, described["rows"], step):
        ids = np.arange(start, min(start + step, described["rows"]))
        rows = _read(client, table, ids, described["generation"])
        if rows is None:
            raise errors.Exists(f'table "{table}" has deleted rows: replace or drop it')
        yield ids, rows


def read_table(
    client: Client, table: str, like: Any, generation: int | None
) -> Iterator[tuple[int, torch.Tensor]]:
    """Pieces of one generation, each with its first id, for a weight of the shape of `like`."""
    described = client.tables().get(table, {})
    check_shape(table, described, like)
    if described["keys"] != "dense":
        raise errors.Conflict(
            f'table "{table}" is sparse, so no weight can hold it: save it with a snapshot, and '
            "leave it out of the state_dict"
        )
    generation = generation or described["generation"]
    step = _PIECE_VALUES // like.embedding_dim
    for start in range(0, like.num_embeddings, step):
        ids = np.arange(start, min(start + step, like.num_embeddings))
        found = client.lookup(Feature(table, ids, if_generation=generation))
        yield start, torch.from_numpy(found.outputs[0])


def holds(client: Client, table: str, source: Source) -> bool:
    """Whether the table has the weight's rows, as far as the narrower of their types tells."""
    row_type = client.tables().get(table, {}).get("row_type", "")
    both = zip(read_table(client, table, source, None), pieces(source), strict=True)
    return all(
        (_agree(stored, rows, row_type) | (stored.to(rows.dtype) == rows).all(dim=1)).all()
        for (_, stored), (_, rows) in both
    )


def holds_exactly(client: Client, table: str, described: Description, source: Source) -> bool:
    """Whether an upload would give the very same rows. Only the daemon knows how it rounds."""
    shape = source.num_embeddings, source.embedding_dim
    if (described["rows"], described["dim"]) != shape or described["keys"] != "dense":
        return False
    step = min(_PIECE_VALUES // shape[1], shape[0])
    scratch = scratch_name()
    client.create(scratch, shape[1], step, row_type=described["row_type"], temporary=True)
    try:
        for ids, values, op in updates(source, described["row_type"]):
            client.update(scratch, ids - ids[0], values, op=op)
            rounded = torch.from_numpy(client.rows(scratch, ids - ids[0]))
            stored = _read(client, table, ids, described["generation"])
            if stored is None or not _agree(stored, rounded, "float32").all():
                return False
        return True
    finally:
        client.drop(scratch)


def check_shape(table: str, described: Description | None, source: Source) -> None:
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
