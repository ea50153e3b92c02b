"""Marks tell whether a stream is still the one that a table has followed.

They are kept as the positions of further sources, `SOURCE#...`, and so travel with the rows.
"""

import hashlib
import zlib
from collections.abc import Callable
from pathlib import Path

from ._faults import Stop, Waiting
from ._targets import Target, Targets

_LONGEST_PREFIX = 240  # bytes, which leaves room for a partition's number in a source's name
_MARKED_PARTITIONS = 4
_MOST_SOURCES = 1024  # of a table
_SOURCES_WITH_EPOCHS = _MOST_SOURCES // 2  # A source lasts, and other streams may need some.

# A position must rise, so a file's mark starts with a count. Its number and its content follow.
_NUMBER_BITS, _CONTENT_BITS = 16, 20
_COUNT_SHIFT = _NUMBER_BITS + _CONTENT_BITS


def mark_prefix(source: str) -> str:
    name = source.encode()
    return f"{source if len(name) < _LONGEST_PREFIX else hashlib.sha256(name).hexdigest()}#"


def _digest(checksum: int) -> int:
    return checksum % (1 << _CONTENT_BITS)


class RecordMarks:
    """A mark is a record's offset and its content. A topic is deleted whole, so a few will do."""

    def __init__(self, targets: Targets, source: str) -> None:
        self._targets = targets
        self._prefix = mark_prefix(source)

    def _of(self, table: Target) -> dict[int, int]:
        """By partition."""
        ends = {name.removeprefix(self._prefix): name for name in table.positions}
        return {
            int(end): table.positions[name]
            for end, name in ends.items()
            if end != name and end.isdecimal()
        }

    def mark(self, partition: int, offset: int, content: bytes) -> None:
        if offset >> 63 - _CONTENT_BITS:
            return
        mark = offset << _CONTENT_BITS | _digest(zlib.crc32(content))
        for table in self._targets.tables.values():
            marks = self._of(table)
            has_room = partition in marks or len(marks) < _MARKED_PARTITIONS
            if has_room and marks.get(partition, 0) < mark:
                self._targets.move(table, f"{self._prefix}{partition}", mark)

    def check_room(self, sources: list[str]) -> None:
        """For the partitions' positions, and these marks."""
        for table in self._targets.tables.values():
            needed = len(table.positions.keys() | sources) - len(self._of(table))
            if (needed := needed + min(len(sources), _MARKED_PARTITIONS)) > _MOST_SOURCES:
                raise Stop(
                    f"with {len(sources)} partitions, {table.name} would have {needed} sources, "
                    f"and can have {_MOST_SOURCES}"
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
        self._prefix = mark_prefix(source)
        self.partitions = 0  # how many the topic has

    def _has_room(self, table: Target, slot: str) -> bool:
        if slot in table.positions:
            return True
        if len(table.positions) >= _SOURCES_WITH_EPOCHS:
            return False
        others = sum(not name.startswith(f"{self._source}/") for name in table.positions)
        return others + self.partitions < _SOURCES_WITH_EPOCHS

    def _lagging(self, partition: int, offset: int, epoch: int) -> dict[Target, int]:
        """The tables that come to this record with an earlier epoch, and their marks."""
        slot, source = f"{self._prefix}e{partition}", f"{self._source}/{partition}"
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
            self._targets.move(table, f"{self._prefix}e{partition}", epoch + 1)


class FileMarks:
    """A file is marked before it is merged. The mark of the one before must outlast that, so a
    table has two."""

    def __init__(self, targets: Targets, source: str) -> None:
        self._targets = targets
        self._source = source
        self._slots = [mark_prefix(source) + slot for slot in "ab"]

    def _slots_of(self, table: Target, number: int) -> list[str]:
        return [
            slot
            for slot in self._slots
            if slot in table.positions
            and table.positions[slot] >> _CONTENT_BITS & (1 << _NUMBER_BITS) - 1 == _tag(number)
        ]

    def mark(self, number: int, path: Path) -> None:
        """For the tables that are about to take the file."""
        mark = _mark_of(number, path)
        for table in self._targets.tables.values():
            position = table.position(self._source)
            if mark is None or position >= number:
                continue
            kept = self._slots_of(table, position)
            free = self._slots_of(table, number) or [s for s in self._slots if s not in kept[:1]]
            count = (table.position(free[0]) >> _COUNT_SHIFT) + 1
            self._targets.move(table, free[0], count << _COUNT_SHIFT | mark)

    def took_file(self, table: Target) -> bool:
        """Whether its position is that of a file, and did not come with a load."""
        return bool(self._slots_of(table, table.position(self._source)))

    def differs(self, table: Target, path: Path) -> bool:
        """Whether the table took another file at its position. Without a mark, nobody knows."""
        number = table.position(self._source)
        marks = [table.positions[s] % (1 << _COUNT_SHIFT) for s in self._slots_of(table, number)]
        return bool(marks) and _mark_of(number, path) not in marks


def _tag(number: int) -> int:
    return number % 65521  # A prime, so that no usual step leads to the same tag.


def _mark_of(number: int, path: Path) -> int | None:
    if not path.is_file():
        return None
    checksum = 0
    try:
        with path.open("rb", buffering=0) as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
    except OSError as error:
        raise Waiting(str(error)) from None
    return _tag(number) << _CONTENT_BITS | _digest(checksum)
