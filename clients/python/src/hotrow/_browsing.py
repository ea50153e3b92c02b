"""get and scan."""

from __future__ import annotations

from ._searches import Condition
from ._session import Session, Steps
from ._transfer import Ids, Transfer
from ._types import Page, Records


def get(
    session: Session, /, table: str, ids: Ids, *, if_generation: int | None = None
) -> Steps[Records]:
    """Which ids have a row, with each one's tags and attributes."""
    transfer = Transfer(session)
    arguments = {"table": table, "ids": transfer.ids(ids), "if_generation": if_generation}
    result = yield from transfer.call("get", arguments)
    tags = transfer.results([result["tags"]])[0]
    return Records(result["found"], tags, result["attributes"], result["version"])


def scan(
    session: Session,
    /,
    table: str,
    cursor: str | None = None,
    *,
    limit: int | None = None,
    where: Condition | None = None,
    if_generation: int | None = None,
) -> Steps[Page]:
    """A page of the ids that have a row. Pass its `cursor` for the next, until that is None."""
    transfer = Transfer(session)
    arguments = {"table": table, "cursor": cursor, "limit": limit, "where": where}
    result = yield from transfer.call("scan", arguments | {"if_generation": if_generation})
    ids = transfer.results([result["ids"]])[0]
    return Page(ids, result.get("names"), result["cursor"], result["version"])
