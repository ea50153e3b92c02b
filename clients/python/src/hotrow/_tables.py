"""The methods that describe and change tables, and those of buffers."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

from ._buffers import Buffer, allocate
from ._session import Call, Handle, Map, Session, Steps
from ._transfer import Ids, TensorLike, Transfer
from ._types import Labels, NewTable, Version


def call(session: Session, method: str, /, **arguments: Any) -> Steps[Map]:
    """Sends any request as it is, for methods and arguments that are newer than this client."""
    result = yield Call(method, arguments)
    result.pop("descriptor", None)
    for key, value in result.items():
        if isinstance(value, Handle):
            value.ended()  # It is the caller's to end, by its number.
            result[key] = value.number
    return result


def hello(session: Session, /) -> Steps[Map]:
    """The daemon's version, backend, devices and limits."""
    return (yield Call("hello", {}))


def stats(session: Session, /) -> Steps[Map]:
    """The daemon's counters."""
    return (yield Call("stats", {}))


def tables(session: Session, /) -> Steps[dict[str, Map]]:
    """A description of each table, by name."""
    described: dict[str, Map] = (yield Call("tables", {}))["tables"]
    session.dims = {name: table["dim"] for name, table in described.items()}
    return described


def create(
    session: Session,
    /,
    table: str,
    dim: int | None = None,
    rows: int | None = None,
    *,
    keys: Literal["dense", "sparse", "string"] | None = None,
    **options: Any,
) -> Steps[NewTable]:
    """Makes a table of `rows` rows of zeros, or an empty one with "sparse" or "string" `keys`.

    The options are `row_type`, `placement`, `cache_rows`, `policy`, `fallback_id` and
    `search_copy`.
    `attributes` maps names to "int", "float", "string", "int_set" or "string_set".
    A row of a table with sparse or string keys goes `ttl_s` seconds after its values were written,
    and beyond `max_rows` those that were written longest ago go.
    With `temporary=True` only this connection sees the table, which ends with it unless renamed.
    With `host_rows` only so many rows are in memory, and the table lies on the daemon's disk.
    With `remote=True` the rows live in the daemon's store instead.
    A table that the store has already is joined, and needs no `dim`, `rows` or `keys`.
    """
    arguments = {"table": table, "dim": dim, "rows": rows, "keys": keys}
    return _loaded((yield Call("create", arguments | options)))


def _refuse(method: str, options: Map, *reserved: str) -> None:
    """The daemon refuses unknown options. These it knows, but they are the method's to set."""
    for name in reserved:
        if name in options:
            raise TypeError(f"{method}() got an unexpected keyword argument {name!r}")


def _loaded(result: Map) -> NewTable:
    applied = result.get("applied", True)
    return NewTable(result["version"], result["generation"], result["rows"], result["dim"], applied)


def _all_loaded(result: Map) -> dict[str, NewTable]:
    return {name: _loaded(made) for name, made in result["tables"].items()}


def load(
    session: Session,
    /,
    table: str,
    path: str | PathLike[str],
    *,
    tensor: str | None = None,
    replace: bool = False,
    merge: bool = False,
    if_generation: int | None = None,
    **options: Any,
) -> Steps[NewTable]:
    """Makes a table from a file that the daemon can read, or with `replace` swaps one.

    The options are those of `create`, and those of the file, such as `format` and `ids_tensor`.
    With `merge` the file is a delta, which is applied to the table as one write. That takes
    `source`, `position` and `if_position` as `update` does.
    """
    _refuse("load", options, "all")
    arguments = {"table": table, "path": path, "tensor": tensor, "replace": replace}
    if merge:
        arguments["merge"] = True
    result = yield Call("load", arguments | {"if_generation": if_generation} | options)
    return _loaded(result)


def load_all(
    session: Session, /, prefix: str, path: str | PathLike[str], **options: Any
) -> Steps[dict[str, NewTable]]:
    """Loads every table of a checkpoint as `prefix/name`. The options are those of `load`.

    With `merge=True` the file has a delta for each of several such tables, which apply together.
    """
    _refuse("load_all", options, "all", "table")
    table = prefix.removesuffix("/")  # So one prefix serves here and for offload().
    result = yield Call("load", {"table": table, "path": path, "all": True} | options)
    if "skipped" in result:
        logging.getLogger("hotrow").info("%s: skipped %s", path, result["skipped"])
    return _all_loaded(result)


def snapshot(
    session: Session,
    /,
    table: str,
    path: str | PathLike[str],
    *,
    replace: bool = False,
    if_generation: int | None = None,
) -> Steps[int]:
    """Writes a safetensors file that `load` reads back the same, and gives the version in it."""
    arguments = {"table": table, "path": path, "replace": replace, "if_generation": if_generation}
    result = yield Call("snapshot", arguments)
    return int(result["version"])


def drop(session: Session, /, table: str, *, if_generation: int | None = None) -> Steps[None]:
    """Removes a table."""
    yield Call("drop", {"table": table, "if_generation": if_generation})


def rename(
    session: Session, /, tables: Mapping[str, str], *, replace: bool = False
) -> Steps[dict[str, NewTable]]:
    """Gives each table its new name, all at once or none. A temporary table becomes a lasting one.

    With `replace`, the tables that have those names end. The result is by new name.
    """
    return _all_loaded((yield Call("rename", {"tables": dict(tables), "replace": replace})))


def labels(
    session: Session,
    /,
    table: str,
    *,
    ids: TensorLike | None = None,
    names: list[str] | list[bytes] | None = None,
    if_generation: int | None = None,
) -> Steps[Labels]:
    """The words of `ids`, or the ids of `names`, in a table that was loaded with words.

    What is unknown gives None or -1.
    """
    transfer = Transfer(session)
    arguments = {"table": table, "ids": transfer.optional(ids), "names": names}
    result = yield from transfer.call("labels", arguments | {"if_generation": if_generation})
    found = transfer.results([result["ids"]])[0].tolist() if "ids" in result else []
    return Labels(found, result.get("names", []), result["generation"])


def _written(result: Map) -> Version:
    version = Version(result["version"])
    if missing := result.get("missing"):
        version.missing = missing
    if not result.get("applied", True):
        version.applied = False
    return version


def _place(source: str | None, position: int | None, if_position: int | None) -> Map:
    given = {"source": source, "position": position, "if_position": if_position}
    return {name: value for name, value in given.items() if value is not None}


def update(
    session: Session,
    /,
    table: str,
    ids: Ids,
    values: TensorLike | None = None,
    *,
    op: Literal["set", "add", "codes"] = "set",
    tags: TensorLike | None = None,
    attributes: Mapping[str, TensorLike | Sequence[Any]] | None = None,
    source: str | None = None,
    position: int | None = None,
    if_position: int | None = None,
    if_generation: int | None = None,
) -> Steps[Version]:
    """Writes rows, all or none, and gives the table's new version.

    `attributes` has a value for each id under each name that it changes. None removes one.
    Without `values` a missing row stays so, and the version's `missing` counts it.
    A write at or below the table's `position` for its `source` changes nothing, and the version's
    `applied` is then false. So it is safe to repeat, and is repeated if the connection is lost.
    Any other write raises `Conflict` if `if_position` is given, and the table is not there.
    """
    transfer = Transfer(session)
    arguments = {
        "table": table,
        "ids": transfer.ids(ids),
        "values": transfer.optional(values, real=True),
        "op": op,
        "tags": transfer.optional(tags),
        "if_generation": if_generation,
    }
    if attributes is not None:
        arguments["attributes"] = {name: transfer.attribute(of) for name, of in attributes.items()}
    return _written(
        (yield from transfer.call("update", arguments | _place(source, position, if_position)))
    )


def delete(
    session: Session,
    /,
    table: str,
    ids: Ids,
    *,
    source: str | None = None,
    position: int | None = None,
    if_position: int | None = None,
    if_generation: int | None = None,
) -> Steps[Version]:
    """Removes rows, and gives the table's new version. A `position` works as in `update`."""
    transfer = Transfer(session)
    arguments = {"table": table, "ids": transfer.ids(ids), "if_generation": if_generation}
    return _written(
        (yield from transfer.call("delete", arguments | _place(source, position, if_position)))
    )


def alloc(
    session: Session,
    /,
    bytes: int,
    memory: Literal["host", "gpu"] = "host",
    *,
    device: int | None = None,
) -> Steps[Buffer]:
    """A shared buffer, for tensors that must stay in one place or never leave the GPU."""
    return (yield from allocate(bytes, memory, device))


def free(session: Session, /, buffer: Buffer) -> Steps[None]:
    """Ends the daemon's use of a buffer. Views of it stay valid."""
    yield Call("free", {"buffer": buffer.handle.number_on(session)})
    buffer.handle.ended()
