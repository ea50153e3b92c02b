"""Turns one partition's records into writes, in their order for each table."""

import base64
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import Message

from .._session import Map
from ._faults import REFUSALS, Stop, Warnings, reject
from ._records import BadRecord, count_rows, decode, kind_of, read_batch
from ._targets import Target, Targets

_MOST_VALUES = 1 << 18  # A remote table's store serves nobody else while it takes a write.


@dataclass(slots=True)
class _Run:
    """A table's next records, which are all of one kind."""

    kind: tuple[object, ...]
    messages: list[Message] = field(default_factory=list)
    records: list[Map] = field(default_factory=list)
    rows: int = 0


class _Halt(Stop):
    """At a bad record."""

    def __init__(self, cause: Stop, offset: int) -> None:
        super().__init__(*cause.args)
        self.offset = offset


def offset_of(message: Message) -> int:
    return int(message.offset() or 0)


class Batcher:
    def __init__(self, targets: Targets, key_format: str, aside: Path | None) -> None:
        self._targets = targets
        self._key_format = key_format
        self._aside = aside
        self._warnings = Warnings()

    def apply(self, source: str, messages: list[Message]) -> None:
        """Passes over what a table has, so after a failure it may be given the same again."""
        halt = None
        while True:
            try:
                self._apply(source, messages)
                break
            except _Halt as earlier:  # Other tables may still lack records before it.
                halt = earlier
                messages = [message for message in messages if offset_of(message) < halt.offset]
        if halt:
            raise halt

    def _apply(self, source: str, messages: list[Message]) -> None:
        runs: dict[Target, _Run] = {}
        starts = {table: table.position(source) for table in self._targets.tables.values()}
        start = min(starts.values())
        for message in messages:
            if (offset := message.offset() or 0) < start:
                continue
            try:
                fields = decode(message.value())
                table = self._table(fields, message)
            except BadRecord as error:
                self._flush(source, runs)
                self._reject(source, message, error)
                continue
            if not table or offset < starts[table]:
                continue
            run, kind = runs.get(table), kind_of(fields)
            if not run or run.kind != kind or run.rows * table.dim >= _MOST_VALUES:
                if run:
                    self._write(source, table, run.messages, run.records)
                run = runs[table] = _Run(kind)
            run.messages.append(message)
            run.records.append(fields)
            run.rows += count_rows(fields)
        self._flush(source, runs)

    def _table(self, fields: Map, message: Message) -> Target | None:
        targets, name = self._targets, fields.get("table")
        if name is None and (headers := message.headers()):
            header = dict(headers).get("table") or None
            name = header.decode(errors="replace") if isinstance(header, bytes) else header
        if not targets.prefix:
            if name is not None and not f"/{targets.name}".endswith(f"/{name}"):
                raise BadRecord(f"it is for the table {name!r:.80}; see --all")
            return targets.tables[targets.name]
        if not isinstance(name, str):
            raise BadRecord("it names no table")
        table = targets.tables.get(f"{targets.name}/{name}")
        if not table:
            self._warnings.give(f"passing over the records for {name!r:.80}: no such table")
        return table

    def _flush(self, source: str, runs: dict[Target, _Run]) -> None:
        for table, run in runs.items():
            self._write(source, table, run.messages, run.records)
        runs.clear()

    def _write(
        self, source: str, table: Target, messages: list[Message], records: list[Map]
    ) -> None:
        """Halves a write that is bad, or that the daemon refuses, down to the record at fault."""
        try:
            keys = (message.key() for message in messages)
            method, batch = read_batch(records, keys, self._key_format, table)
            self._targets.write(table, source, offset_of(messages[-1]) + 1, method, batch)
        except (BadRecord, *REFUSALS) as error:
            if half := len(records) // 2:
                self._write(source, table, messages[:half], records[:half])
                self._write(source, table, messages[half:], records[half:])
            else:
                self._reject(source, messages[0], error)

    def _reject(self, source: str, message: Message, error: Exception) -> None:
        offset = offset_of(message)
        note = {
            "offset": offset,
            "error": str(error),
            "key": _base64(message.key()),
            "value": _base64(message.value()),
            "headers": {name: _base64(of) for name, of in dict(message.headers() or ()).items()},
        }
        place = f"topic {message.topic()}, partition {message.partition()}, offset {offset}"
        try:
            reject(self._aside, source, offset, place, note)
        except Stop as cause:
            raise _Halt(cause, offset) from None


def _base64(data: str | bytes | None) -> str | None:
    if data is None:
        return None
    return base64.b64encode(data.encode() if isinstance(data, str) else data).decode()
