"""Marks tell whether a stream is still the one that a table has followed.

They are kept as the positions of further sources, `#KIND:SOURCE`, and so travel with the rows.
A topic's are here, and a folder's in _history.py.
"""

import hashlib
import re
import zlib
from collections.abc import Callable

from ._faults import Stop
from ._targets import MOST_SOURCES, Target, Targets

_LONG_SOURCE_BYTES = 240  # A shorter one leaves room for the kind in a mark's name.
_MARKED_PARTITIONS = 4
_SOURCES_WITH_EPOCHS = MOST_SOURCES // 2  # A source lasts, and other streams may need some.
_CONTENT_BITS = 20
_RECORD_MARK = re.compile(r"#record([0-9]+):")


def mark_name(kind: str, source: str) -> str:
    name = source.encode()
    short = source if len(name) < _LONG_SOURCE_BYTES else hashlib.sha256(name).hexdigest()
    return f"#{kind}:{short}"


def _digest(checksum: int) -> int:
    return checksum % (1 << _CONTENT_BITS)


class RecordMarks:
    """A mark is a record's offset and its content. A topic is deleted whole, so a few will do."""

    def __init__(self, targets: Targets, source: str) -> None:
        self._targets = targets
        self._source = source

    def _of(self, table: Target) -> dict[int, int]:
        """By partition."""
        partitions = (int(of[1]) for of in map(_RECORD_MARK.match, table.positions) if of)
        names = {partition: self._name(partition) for partition in partitions}
        return {p: table.positions[name] for p, name in names.items() if name in table.positions}

    def _name(self, partition: int) -> str:
        return mark_name(f"record{partition}", self._source)

    def mark(self, partition: int, offset: int, content: bytes) -> None:
        if offset >> 63 - _CONTENT_BITS:
            return
        mark = offset << _CONTENT_BITS | _digest(zlib.crc32(content))
        for table in self._targets.tables.values():
            marks = self._of(table)
            has_room = partition in marks or len(marks) < _MARKED_PARTITIONS
            if has_room and marks.get(partition, 0) < mark:
                self._targets.mark(table, self._name(partition), mark)

    def check_room(self, sources: list[str]) -> None:
        """For the partitions' positions, and these marks."""
        for table in self._targets.tables.values():
            needed = len(table.positions.keys() | sources) - len(self._of(table))
            if (needed := needed + min(len(sources), _MARKED_PARTITIONS)) > MOST_SOURCES:
                raise Stop(
                    f"with {len(sources)} partitions, {table.name} would have {needed} sources, "
                    f"and can have {MOST_SOURCES}"
                )

    def check(self, read: Callable[[int, int], bytes | None]) -> None:
        """`read` gives the content at a partition's offset, or None if the record has gone."""
        tables = self._targets.tables.values()
        marked = {place: table for table in tables for place in self._of(table).items()}
        for (partition, mark), table in marked.items():
            content = read(partition, offset := mark >> _CONTENT_BITS)
            if content is not None and _digest(zlib.crc32(content)) != _digest(mark):
                raise Stop(
                    f"{table.name} has had another record at offset {offset} of partition "
                    f"{partition}; a topic that was made anew needs a new --source"
                )


class EpochMarks:
    """A mark is 1 more than the latest leader epoch among the partition's records that a table has
    had. A partition is cut short only when it gets a new leader, so if the record before the
    table's position has a later epoch, it stands in the place of another."""

    def __init__(self, targets: Targets, source: str) -> None:
        self._targets = targets
        self._source = source
        self.partitions = 0  # how many the topic has

    def _name(self, partition: int) -> str:
        return mark_name(f"epoch{partition}", self._source)

    def _has_room(self, table: Target, slot: str) -> bool:
        if slot in table.positions:
            return True
        if len(table.positions) >= _SOURCES_WITH_EPOCHS:
            return False
        others = sum(not name.startswith(f"{self._source}/") for name in table.positions)
        return others + self.partitions < _SOURCES_WITH_EPOCHS

    def _lagging(self, partition: int, offset: int, epoch: int) -> dict[Target, int]:
        """The tables that come to this record with an earlier epoch, and their marks."""
        slot, source = self._name(partition), f"{self._source}/{partition}"
        return {
            table: table.position(slot)
            for table in self._targets.tables.values()
            if table.position(slot) <= epoch
            and table.position(source) <= offset + 1
            and self._has_room(table, slot)
        }

    def find_misled(
        self, partition: int, offset: int, epoch: int, epoch_at: Callable[[int], int]
    ) -> Target | None:
        """Before `mark`: a table that has had records which the partition has since lost."""
        source = f"{self._source}/{partition}"
        lagging = self._lagging(partition, offset, epoch)
        ordered = sorted(lagging, key=lambda table: table.position(source))
        for mark, foremost in {lagging[table]: table for table in ordered}.items():
            position = foremost.position(source)
            if mark and position and epoch_at(position - 1) >= mark:
                return foremost
        return None

    def mark(self, partition: int, offset: int, epoch: int) -> None:
        for table in self._lagging(partition, offset, epoch):
            self._targets.mark(table, self._name(partition), epoch + 1)
