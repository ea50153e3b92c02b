"""lookup, prefetch and release."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from . import errors
from ._session import Call, Map, Session, Steps
from ._tables import tables
from ._transfer import Ids, Out, Transfer, as_array, as_keys, count_ids
from ._types import Bounds, Feature, Jagged, Lookup, OutputType, Ticket

Rows = list[tuple[str, int]]
"""The table and the number of rows of each output that has no place of its own."""


def _describe_feature(transfer: Transfer, feature: Feature) -> Map:
    wire: Map = {"table": feature.table}
    if feature.ids is not None:
        wire["ids"] = transfer.ids(feature.ids)
    if feature.offsets is not None:
        wire["offsets"] = transfer.tensor(feature.offsets)
    if feature.lengths is not None:
        wire["lengths"] = transfer.tensor(feature.lengths)
    if feature.weights is not None:
        wire["weights"] = transfer.tensor(feature.weights, real=True)
    if feature.out is not None:
        wire["out"] = transfer.out(feature.out)
    if feature.pool is not None:
        wire["pool"] = feature.pool
    if feature.tile:
        wire["tile"] = True
    if feature.part is not None:
        wire["part"] = feature.part
    if feature.if_generation is not None:
        wire["if_generation"] = feature.if_generation
    return wire


def _count_rows(wire: Map) -> int:
    if "offsets" in wire:
        return max(int(wire["offsets"]["shape"][0]) - 1, 0)
    counted = wire.get("lengths") or wire.get("ids")
    return count_ids(counted) if counted else 0


def _describe(
    transfer: Transfer, features: Feature | Sequence[Feature], jagged: Jagged | None
) -> tuple[Map, Rows]:
    listed = (features,) if isinstance(features, Feature) else features
    wires: list[Map] = []
    arguments: Map = {"features": wires}
    bags = 0
    if jagged:
        lengths = transfer.tensor(jagged.lengths)
        bags = lengths["shape"][0] // (jagged.parts or len(listed) or 1)
        arguments["jagged"] = {
            "ids": transfer.ids(jagged.ids),
            "lengths": lengths,
            "weights": transfer.optional(jagged.weights, real=True),
            "parts": jagged.parts,
        }
    rows = []
    for feature in listed:
        if not isinstance(feature, Feature):
            raise TypeError(
                f"features must be hotrow.Feature objects, not {type(feature).__name__}"
            )
        wires.append(wire := _describe_feature(transfer, feature))
        if feature.out is None:
            rows.append((feature.table, bags or _count_rows(wire)))
    return arguments, rows


def _output_bytes(dims: dict[str, int], rows: Rows, arguments: Map) -> int | None:
    """None if a table is not known."""
    batch = arguments.get("batch")
    values = 0
    for table, count in rows:
        if table not in dims:
            return None
        values += (batch or count) * dims[table]
    return values * (4 if arguments["dtype"] == "float32" else 2) + 256 * len(rows)


def _run(transfer: Transfer, arguments: Map, rows: Rows) -> Steps[Map]:
    """The dims that size the output are remembered, and a table may have been made anew since."""
    session = transfer.session
    if (size := _output_bytes(session.dims, rows, arguments)) is not None:
        try:
            return (yield from transfer.call("lookup", arguments, size))
        except errors.OutOfBounds as error:
            if not rows or not str(error).startswith("out has"):
                raise
    yield from tables(session)
    size = _output_bytes(session.dims, rows, arguments)
    return (yield from transfer.call("lookup", arguments, size or 0))


def lookup(
    session: Session,
    /,
    features: Feature | Sequence[Feature] | Ticket,
    *,
    jagged: Jagged | None = None,
    dtype: OutputType = "float32",
    bounds: Bounds | None = None,
    batch: int | None = None,
    concat: bool = False,
    out: Out | None = None,
    device: int | None = None,
) -> Steps[Lookup]:
    """Looks up features together, or those that a ticket has prefetched."""
    transfer = Transfer(session)
    handle = None
    if isinstance(features, Ticket):
        if not (handle := features._handle) or jagged:
            raise errors.BadRequest("a ticket needs a prefetch with lock=True, and no jagged")
        arguments: Map = {"ticket": handle.number_on(session)}
        rows = features._rows
    else:
        arguments, rows = _describe(transfer, features, jagged)
    arguments["dtype"] = dtype
    if bounds is not None or batch is not None or concat:
        arguments.update(bounds=bounds, batch=batch, concat=concat)
    if device is not None:
        arguments["device"] = device
    if out is not None:
        arguments["out"], rows = transfer.out(out), []
    result = yield from _run(transfer, arguments, rows)
    if handle:
        handle.ended()
    outputs = transfer.results(result["outputs"])
    return Lookup(outputs, result["versions"], result["invalid"], result["missing"])


def rows(
    session: Session,
    /,
    table: str,
    ids: Ids,
    *,
    dtype: OutputType = "float32",
    device: int | None = None,
) -> Steps[NDArray[Any]]:
    """The rows of `ids`, which may have any shape: a lookup of one feature without bags."""
    transfer = Transfer(session)
    keys = as_keys(ids)
    array = as_array(ids, real=False) if keys is None else keys
    feature = {"table": table, "ids": transfer.ids(array.ravel())}
    arguments: Map = {"features": [feature], "dtype": dtype}
    if device is not None:
        arguments["device"] = device
    result = yield from _run(transfer, arguments, [(table, array.size)])
    output: NDArray[Any] = transfer.results(result["outputs"])[0]
    shape = array.shape if array.size != 1 else np.shape(cast(Any, ids))
    return output if len(shape) == 1 else output.reshape(*shape, output.shape[1])


def prefetch(
    session: Session,
    /,
    features: Feature | Sequence[Feature],
    *,
    jagged: Jagged | None = None,
    bounds: Bounds | None = None,
    lock: bool = True,
    device: int | None = None,
) -> Steps[Ticket]:
    """Brings the features' rows to the GPU. With `lock`, they stay until the ticket ends."""
    transfer = Transfer(session)
    arguments, rows = _describe(transfer, features, jagged)
    arguments.update(bounds=bounds, lock=lock, device=device)
    result = yield from transfer.call("prefetch", arguments)
    return Ticket(result["unique"], result["fetched"], result.get("ticket"), rows)


def release(session: Session, /, ticket: Ticket) -> Steps[None]:
    """Ends a ticket unused."""
    if ticket._handle:
        yield Call("release", {"ticket": ticket._handle.number_on(session)})
        ticket._handle.ended()
