"""Gets a model's weights into the daemon, while any number of workers may be doing the same.

Each weight is written to a temporary table, on a connection of its own, and one `rename` shows them
all. So nobody reads a table that is half filled, and a worker that fails or dies leaves nothing. A
worker that finds a name taken, at first or at the rename, compares that table with its weight.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from .. import errors
from .._client import Client
from .._lock import advisory_lock
from ._exchange import DTYPE_NAMES
from ._weights import (
    Description,
    Encoded,
    Source,
    awaits_rows,
    check_shape,
    further_pieces,
    holds_exactly,
    scratch_name,
    updates,
)

_RETRY_SECONDS = 0.02
# How long to wait for another worker's upload, or for a table whose name is taken to appear.
_LEAST_PATIENCE_SECONDS = 10.0
_SLOWEST_VALUES_A_SECOND = 5e6


def find_tables(
    client: Client, tables: Collection[str], options: Mapping[str, Any]
) -> dict[str, Description]:
    """Those that the daemon has, or with `remote` can join."""
    described = client.tables()
    if options.get("remote") and (absent := [table for table in tables if table not in described]):
        for table in absent:
            with contextlib.suppress(errors.NotFound, errors.Exists):  # or another worker has
                client.create(table, **options)
        described = client.tables()
    return {table: described[table] for table in tables if table in described}


def _deadline(sources: Mapping[str, Source]) -> float:
    values = sum(source.num_embeddings * source.embedding_dim for source in sources.values())
    return time.monotonic() + _LEAST_PATIENCE_SECONDS + values / _SLOWEST_VALUES_A_SECOND


def _lock(client: Client, sources: Mapping[str, Source]) -> contextlib.AbstractContextManager[None]:
    """Without it the daemon would need room for each worker's copy, until one had finished."""
    return advisory_lock(client.socket, " ".join(sorted(sources)), _deadline(sources))


def _state(described: Description | None) -> tuple[int, int | None] | None:
    """What a write or a swap changes. Reads also raise the version of a bounded remote table."""
    if not described:
        return None
    is_bounded = "host_rows" in described and "remote" in described
    return described["generation"], None if is_bounded else described["version"]


def _options_of(described: Description) -> dict[str, Any]:
    kept = ("row_type", "remote", "host_rows", "ttl_s", "max_rows")
    told = {key: described[key] for key in kept if key in described}
    return {**described.get("options", {}), **told}


class _Upload:
    def __init__(self, own: Client, options: Mapping[str, Any]) -> None:
        self.own = own
        self.options = options
        self.staged: dict[str, str] = {}  # the temporary table for each name

    def row_type(self, source: Source) -> str:
        own = (
            source.row_type if isinstance(source, Encoded) else DTYPE_NAMES.get(source.weight.dtype)
        )
        return self.options.get("row_type") or own or "float32"

    def stage(self, table: str, source: Source, like: Description | None = None) -> None:
        """`like` is a table of zeros, whose options and further rows the new one takes over."""
        name = self.staged[table] = scratch_name()
        options = _options_of(like) if like else {**self.options, "row_type": self.row_type(source)}
        count = like["rows"] if like else source.num_embeddings
        further = further_pieces(self.own, table, like, source) if like else ()
        try:
            self.own.create(name, source.embedding_dim, count, temporary=True, **options)
            for ids, values, op in updates(source, options["row_type"]):
                self.own.update(name, ids, values, op=op)
            for ids, rows in further:
                self.own.update(name, ids, rows)
        except errors.OutOfMemory as error:
            if not options.get("remote"):
                raise
            raise errors.OutOfMemory(
                f'the daemon needs room for all of table "{table}" to upload it, whatever its '
                f"host_rows: use `hotrow publish`, and then upload=False ({error})"
            ) from error

    def publish(
        self, sources: Mapping[str, Source], replace: bool, remote: bool = False
    ) -> Iterator[tuple[str, int]]:
        """Yields each table's generation. A store takes remote tables only one at a time."""
        for table, source in sources.items():
            if table not in self.staged:
                self.stage(table, source)
        singly = remote or self.options.get("remote")
        groups = [[table] for table in sources] if singly else [list(sources)]
        for group in groups:
            names = {self.staged[table]: table for table in group}
            for table, made in self.own.rename(names, replace=replace).items():
                del self.staged[table]
                yield table, made.generation

    def unstage(self, table: str) -> None:
        if table in self.staged:
            self.own.drop(self.staged.pop(table))

    def adopt(
        self, client: Client, found: Mapping[str, Description], sources: Mapping[str, Source]
    ) -> Iterator[tuple[str, int]]:
        """Tables of zeros are replaced together. Leaves out those that change meanwhile."""
        blank = {}
        for table, described in found.items():
            self.unstage(table)
            if awaits_rows(client, table, described, sources[table]):
                if not described.get("temporary"):
                    blank[table] = sources[table]
                    continue
                for ids, values, op in updates(sources[table], described["row_type"]):
                    client.update(table, ids, values, op=op)  # Nobody else can see it.
            yield table, described["generation"]
        if not blank:
            return

        def unchanged() -> bool:
            now = self.own.tables()
            return all(_state(now.get(table)) == _state(found[table]) for table in blank)

        with _lock(client, blank):
            if not unchanged():
                return
            for table, source in blank.items():
                self.stage(table, source, like=found[table])
            if not unchanged():
                return
            try:
                yield from self.publish(blank, True, any(found[t].get("remote") for t in blank))
            except errors.Conflict:  # Another host was first with the next of them.
                table = next(table for table in blank if table in self.staged)
                if not self.await_swap(table, found[table], _deadline(blank)):
                    raise

    def add(self, client: Client, sources: Mapping[str, Source]) -> dict[str, int]:
        generations: dict[str, int] = {}
        deadline = None
        while wanted := {
            table: each for table, each in sources.items() if table not in generations
        }:
            found = find_tables(client, wanted, self.options)
            for table, described in found.items():
                check_shape(table, described, wanted[table])
            try:
                if found:
                    generations.update(self.adopt(client, found, wanted))
                    continue
                with _lock(client, wanted):
                    if not find_tables(client, wanted, self.options):
                        generations.update(self.publish(wanted, replace=False))
            except (errors.Exists, errors.Conflict) as error:  # Another worker was first.
                deadline = deadline or _deadline(sources)
                if (found and isinstance(error, errors.Exists)) or time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)
        return generations

    def is_current(self, table: str, described: Description | None, source: Source) -> bool:
        return (
            described is not None
            and described["row_type"] == self.row_type(source)
            and bool(described.get("remote")) == bool(self.options.get("remote"))
            and self.options.get("fallback_id") in (None, _options_of(described).get("fallback_id"))
            and holds_exactly(self.own, table, described, source)
        )

    def find(self, table: str) -> Description | None:
        """A table that the store has lost cannot be joined, but it can be replaced."""
        with contextlib.suppress(errors.Unavailable):
            return find_tables(self.own, [table], self.options).get(table)
        return None

    def await_swap(self, table: str, old: Description | None, deadline: float) -> bool:
        while time.monotonic() < deadline:
            found = self.find(table)
            if found and (not old or found["generation"] != old["generation"]):
                return True
            time.sleep(_RETRY_SECONDS)
        return False

    def switch(self, table: str, source: Source) -> int:
        """Another host may be first. Its table is compared once this sidecar has swapped to it."""
        while True:
            found = self.find(table)
            try:
                if found and self.is_current(table, found, source):
                    self.unstage(table)
                    return int(found["generation"])
                return dict(self.publish({table: source}, replace=True))[table]
            except errors.Conflict:
                misfit = found and (found["dim"], found["keys"]) != (source.embedding_dim, "dense")
                if misfit or not self.await_swap(table, found, _deadline({table: source})):
                    raise

    def replace_remote(self, sources: Mapping[str, Source]) -> dict[str, int]:
        """Leaves each table alone that is current, since no lock keeps other hosts out."""
        generations = {}
        for table, source in sources.items():
            found = self.find(table)
            with contextlib.suppress(errors.Conflict):  # it was swapped as it was read
                if found and self.is_current(table, found, source):
                    generations[table] = found["generation"]
                    continue
            self.stage(table, source)
        for table in list(self.staged):
            generations[table] = self.switch(table, sources[table])
        return generations

    def replace(self, sources: Mapping[str, Source]) -> dict[str, int]:
        """Only the first of a model's workers switches, or each would break the others' pins."""
        with _lock(self.own, sources):
            if self.options.get("remote"):
                return self.replace_remote(sources)
            found = find_tables(self.own, sources, self.options)
            if all(self.is_current(name, found.get(name), each) for name, each in sources.items()):
                return {table: described["generation"] for table, described in found.items()}
            return dict(self.publish(sources, replace=True))


def upload_tables(
    client: Client, sources: Mapping[str, Source], options: Mapping[str, Any], replace: bool = False
) -> dict[str, int]:
    """Gives the generation in which each table was found to hold its weight."""
    if not sources:
        return {}
    # A rename waits for the disk, and would hold up the lookups of the client's other threads.
    with Client(
        client.socket, timeout=client.timeout, connect_timeout=client.connect_timeout
    ) as own:
        upload = _Upload(own, options)
        return upload.replace(sources) if replace else upload.add(client, sources)
