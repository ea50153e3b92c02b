"""topk and select."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from ._session import Map, Session, Steps
from ._transfer import Ids, Out, TensorLike, Transfer, count_ids
from ._types import IdLists, Selection, TopK

Condition = Mapping[str, Any]
"""On attributes, such as `{"price": {"$lt": 35}, "countries": "de"}`."""


def _describe_lists(transfer: Transfer, lists: Ids | IdLists | None) -> Map | None:
    if isinstance(lists, IdLists):
        return {"ids": transfer.ids(lists.ids), "offsets": transfer.tensor(lists.offsets)}
    return None if lists is None else {"ids": transfer.ids(lists)}


def _count_rows(wire: Map | None) -> int:
    return int(wire["shape"][0]) if wire and len(wire["shape"]) == 2 else 1


def _rank(
    transfer: Transfer, method: str, arguments: Map, queries: int, out: Out | None
) -> Steps[Map]:
    if out is not None:
        return (yield from transfer.call(method, arguments | {"out": transfer.out(out)}))
    size = queries * (12 * int(arguments["k"]) + 4) + 512
    return (yield from transfer.call(method, arguments, size))


def topk(
    session: Session,
    /,
    table: str,
    k: int,
    queries: TensorLike | None = None,
    *,
    query_ids: Ids | None = None,
    query_table: str | None = None,
    query_offsets: TensorLike | None = None,
    metric: Literal["dot", "cosine", "l2"] = "dot",
    exclude: Ids | IdLists | None = None,
    candidates: Ids | IdLists | None = None,
    filter: Mapping[Literal["all", "any", "none"], int] | None = None,
    where: Condition | Sequence[Condition | None] | None = None,
    boost: Mapping[Literal["attribute", "weight"], str | float] | None = None,
    group: Mapping[Literal["attribute", "limit"], str | int] | None = None,
    threshold: float | None = None,
    out: Out | None = None,
    if_generation: int | None = None,
    device: int | None = None,
) -> Steps[TopK]:
    """The k best rows for each query, exactly. A plain list of ids serves all queries."""
    transfer = Transfer(session)
    vectors = transfer.optional(queries, real=True)
    ids = None if query_ids is None else transfer.ids(query_ids)
    cuts = transfer.optional(query_offsets)
    arguments = {
        "table": table,
        "k": k,
        "queries": vectors,
        "query_ids": ids,
        "query_table": query_table,
        "query_offsets": cuts,
        "metric": metric,
        "exclude": _describe_lists(transfer, exclude),
        "candidates": _describe_lists(transfer, candidates),
        "filter": None if filter is None else dict(filter),
        "where": where,
        "boost": boost,
        "group": group,
        "threshold": threshold,
        "if_generation": if_generation,
        "device": device,
    }
    listed = cuts or ids
    count = count_ids(listed) if listed else _count_rows(vectors)
    result = yield from _rank(transfer, "topk", arguments, count, out)
    best, scores, counts = transfer.results([result["ids"], result["scores"], result["counts"]])
    return TopK(best, scores, counts, result["version"], result.get("names"))


def select(
    session: Session,
    /,
    scores: TensorLike,
    k: int,
    *,
    offsets: TensorLike | None = None,
    largest: bool = True,
    sorted: bool = True,
    out: Out | None = None,
    device: int | None = None,
) -> Steps[Selection]:
    """The k best of scores that the caller has: `[N]`, `[Q, N]`, or ragged by `offsets`."""
    transfer = Transfer(session)
    values = transfer.tensor(scores, real=True)
    cuts = transfer.optional(offsets)
    arguments = {
        "scores": values,
        "k": k,
        "offsets": cuts,
        "largest": largest,
        "sorted": sorted,
        "device": device,
    }
    count = cuts["shape"][0] if cuts else _count_rows(values)
    result = yield from _rank(transfer, "select", arguments, count, out)
    return Selection(*transfer.results([result["indices"], result["values"], result["counts"]]))
