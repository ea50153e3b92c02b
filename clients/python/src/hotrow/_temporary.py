"""A client's record of its temporary tables, each of which only one connection can see.

A client connects again by itself. Without this record, a request for a table that ended with the
old connection could reach another table of that name.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any

from . import errors

NAMING_METHODS = frozenset(("create", "load", "rename", "drop"))


def _tables_used(method: str, arguments: dict[str, Any]) -> Iterator[object]:
    changes = arguments.get("replace") or arguments.get("merge")
    if method == "create" or (method == "load" and not changes):
        return
    yield arguments.get("table")
    yield arguments.get("query_table")
    if isinstance(renamed := arguments.get("tables"), dict):
        yield from renamed
    if isinstance(features := arguments.get("features"), list | tuple):
        yield from (feature.get("table") for feature in features if isinstance(feature, dict))


class Temporaries(dict[str, "weakref.ref[Any]"]):
    """The session of each table, by name. Any thread."""

    def under(self, prefix: object) -> list[object]:
        """Those that a `load_all` with this prefix could replace or change."""
        start = str(prefix).removesuffix("/") + "/"
        return [table for table in list(self) if table.startswith(start)]

    def check(self, session: object, method: str, arguments: dict[str, Any]) -> None:
        """Before a request is sent."""
        used = list(_tables_used(method, arguments))
        if used and arguments.get("all"):
            used = self.under(arguments.get("table"))
        for table in used:
            if isinstance(table, str) and (owner := self.get(table)) and owner() is not session:
                if method == "drop" and not _is_open(owner()):
                    self.pop(table, None)
                raise errors.NotFound(
                    f'temporary table "{table}" belongs to a connection that has ended, or that '
                    "this process or event loop does not use"
                )

    def note(
        self, session: object, method: str, arguments: dict[str, Any], result: dict[str, Any]
    ) -> None:
        """After one of the NAMING_METHODS has succeeded."""
        for table in [arguments["table"]] if method == "drop" else arguments.get("tables") or ():
            self.pop(table, None)
        for table in result.get("tables", [arguments.get("table")]):
            if arguments.get("temporary"):
                self[table] = weakref.ref(session)
            elif (owner := self.get(table)) and owner() is not session:
                self.pop(table, None)  # On its own connection, the name still means that table.

    def forget_ended(self) -> None:
        for table, owner in self.copy().items():
            if not _is_open(owner()):
                self.pop(table, None)


def _is_open(session: Any) -> bool:
    return session is not None and not session.loss
