"""The tables that are followed, as last seen, and the conditional writes to them."""

import math
import time
from dataclasses import dataclass
from pathlib import Path

from .. import errors
from .._client import Client
from .._session import Map
from ._faults import Stop, Waiting

MOST_SOURCES = 1024  # of a table

_REFRESH_SECONDS = 0.25


@dataclass(slots=True, eq=False)
class Target:
    name: str
    generation: int
    dim: int
    string_keys: bool
    remote: bool
    positions: dict[str, int]

    @classmethod
    def described(cls, name: str, of: Map) -> "Target":
        string_keys, remote = of["keys"] == "string", of.get("remote", False)
        return cls(name, of["generation"], of["dim"], string_keys, remote, of["positions"])

    def position(self, source: str) -> int:
        return self.positions.get(source, 0)

    def continues(self, earlier: "Target | None") -> bool:
        """Whether this is that table, with at least its writes."""
        return (
            earlier is not None
            and earlier.generation == self.generation
            and all(self.position(source) >= at for source, at in earlier.positions.items())
        )


class Targets:
    """The table `name`, or with `prefix` every table under `name/`."""

    def __init__(self, client: Client, name: str, prefix: bool) -> None:
        self.client = client
        self.name = name.removesuffix("/") if prefix else name
        self.prefix = prefix
        self.tables: dict[str, Target] = {}
        self.writes = 0  # that have moved a table on in the stream
        self._read_at = -math.inf

    def expire(self) -> None:
        self._read_at = -math.inf

    def refresh(self) -> bool:
        """True if a table is new, or has gone back, so that the stream must be read again."""
        if time.monotonic() < self._read_at + _REFRESH_SECONDS:
            return False
        earlier, self.tables = self.tables, self._read()
        if not self.tables:
            raise Waiting(self._absence())
        self._read_at = time.monotonic()
        return not all(table.continues(earlier.get(name)) for name, table in self.tables.items())

    def _read(self) -> dict[str, Target]:
        return {
            name: Target.described(name, description)
            for name, description in self.client.tables().items()
            if (name.startswith(self.name + "/") if self.prefix else name == self.name)
        }

    def _absence(self) -> str:
        if self.prefix:
            return f"there is no table under {self.name}"
        under = any(name.startswith(self.name + "/") for name in self.client.tables())
        return f"there is no table {self.name}{'; --all follows those under it' if under else ''}"

    def _check_room(self, source: str) -> None:
        """After `too_large`, which is then no fault of the record's or the file's."""
        for table in self._read().values():
            if source not in table.positions and len(table.positions) >= MOST_SOURCES:
                raise Stop(f"{table.name} has {MOST_SOURCES} sources, and no room for {source}")

    def hindmost(self, source: str) -> Target:
        return min(self.tables.values(), key=lambda table: table.position(source))

    def foremost(self, source: str) -> Target:
        return max(self.tables.values(), key=lambda table: table.position(source))

    def write(self, table: Target, source: str, position: int, method: str, batch: Map) -> None:
        """An `update` or a `delete` of all that lies between the table's position and this one."""
        self._send(table, source, position, method, batch)
        self.writes += 1

    def mark(self, table: Target, name: str, value: int) -> None:
        self._send(table, name, value, "delete", {"ids": []})

    def _send(self, table: Target, source: str, position: int, method: str, batch: Map) -> None:
        try:
            result = getattr(self.client, method)(
                table.name,
                source=source,
                position=position,
                if_position=table.position(source),
                if_generation=table.generation,
                **batch,
            )
        except errors.TooLarge:
            self._check_room(source)
            raise
        if not result.applied:
            raise errors.Conflict(f"{table.name} is already at {position} of {source}, or past it")
        table.positions[source] = position

    def advance(self, source: str, position: int) -> None:
        """Brings every table to `position`. The stream must have nothing for them before it."""
        for table in self.tables.values():
            if table.position(source) < position:
                self.write(table, source, position, "delete", {"ids": []})

    def merge(self, source: str, position: int, path: Path) -> None:
        """Applies a delta file. The stream must have nothing between the tables' places and it."""
        behind = [table for table in self.tables.values() if table.position(source) < position]
        previous = max(table.position(source) for table in behind)
        self.advance(source, previous)
        place: Map = {"source": source, "position": position, "if_position": previous}
        try:
            merged = self._load(path, behind[0], place)
        except errors.TooLarge:
            self._check_room(source)
            raise
        for table in behind:
            if table.name in merged:
                table.positions[source] = position
        self.writes += 1
        self.advance(source, position)

    def _load(self, path: Path, table: Target, place: Map) -> set[str]:
        """Gives the tables for which the file has a delta."""
        arguments: Map = {"merge": True, "format": "safetensors"} | place
        if self.prefix:
            return set(self.client.load_all(self.name, path, **arguments))
        self.client.load(self.name, path, if_generation=table.generation, **arguments)
        return {self.name}
