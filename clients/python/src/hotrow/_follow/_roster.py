"""Finds the files below a table's position that it has not had: late ones, and rewritten ones.

A table cannot list all that it has had, and old files are removed, so it keeps two marks. One is a
time by the file system's own clock, when all those files were there. A file with a later time is
new. But copying the folder, or changing its owner, gives all of them later times, so the other mark
tallies their numbers.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ._faults import Waiting, Warnings
from ._marks import mark_prefix
from ._targets import Target, Targets

# A position must rise, so the tally's mark starts with a count of its changes.
_FILES_BITS, _SUM_BITS = 16, 20
_TALLY_BITS = _FILES_BITS + _SUM_BITS
_SUMS = 1 << _SUM_BITS


@dataclass(frozen=True, slots=True)
class _Times:
    arrived: int  # A rename sets it, and nobody can set it back.
    written: int


def _times(path: Path) -> _Times:
    try:
        link = path.lstat()
        file = path.stat() if path.exists() else link
    except OSError as error:
        raise Waiting(str(error)) from None
    arrived = max(link.st_ctime_ns, file.st_ctime_ns)
    return _Times(arrived, min(file.st_mtime_ns, arrived))


def _hash(number: int) -> int:
    mixed = number * 0x9E3779B97F4A7C15 % (1 << 64)
    return (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93 % (1 << 64) >> 64 - _SUM_BITS


@dataclass(slots=True)
class _Tally:
    files: int = 0
    sum: int = 0
    time: int = 0

    def add(self, number: int, times: _Times) -> None:
        self.files = min(self.files + 1, (1 << _FILES_BITS) - 1)
        self.sum = (self.sum + _hash(number)) % _SUMS
        self.time = max(self.time, times.arrived)


class Roster:
    """It answers for the listing that it was last given. Only with `gaps` can a file be late."""

    def __init__(self, targets: Targets, source: str, folder: Path, gaps: bool) -> None:
        self._targets = targets
        self._source = source
        self._folder = folder
        self._gaps = gaps
        self._warnings = Warnings()
        self._time_slot, self._tally_slot = (mark_prefix(source) + end for end in ("time", "tally"))
        self._times: dict[int, _Times] = {}
        self._untallied: list[int] = []  # the highest first
        self._tally = _Tally()

    def read(self, files: dict[int, str]) -> None:
        self._times = {number: _times(self._folder / name) for number, name in files.items()}
        self.rewind()

    def rewind(self) -> None:
        self._untallied, self._tally = sorted(self._times, reverse=True), _Tally()

    def missed(self) -> Iterator[tuple[int, str]]:
        """The files' numbers, and what is wrong with each."""
        slots = self._source, self._time_slot, self._tally_slot
        tables = {tuple(map(t.position, slots)): t for t in self._targets.tables.values()}
        for (position, time, tally), table in tables.items():
            late = self._late(position, time, tally) if self._gaps and tally else {}
            fault = f"it has been written since {table.name} passed that number"
            yield from (dict.fromkeys(self._rewritten(position, time), fault) | late).items()

    def _late(self, position: int, time: int, mark: int) -> dict[int, str]:
        files, sum = divmod(mark % (1 << _TALLY_BITS), _SUMS)
        earlier, now = sorted(number for number in self._times if number <= position), _Tally()
        for number in earlier:
            now.add(number, self._times[number])
        if (now.files, now.sum) == (files, sum):
            return {}
        earlier = [number for number in earlier if number < position]
        surplus = [number for number in earlier if _hash(number) == (now.sum - sum) % _SUMS]
        fault = f"it came after number {position}"
        if surplus and now.files == files + 1:
            return dict.fromkeys(surplus, fault)
        all_touched = position in self._times and self._times[position].arrived > time
        arrived = [number for number in earlier if self._times[number].arrived > time]
        if late := self._rewritten(position, time) if all_touched else arrived:
            return dict.fromkeys(late, fault)
        if now.files > files:
            newest = sorted(earlier, key=lambda number: self._times[number].arrived)
            fault = (
                f"a file came after number {position}, and the times suggest only that it is this"
            )
            return dict.fromkeys(newest[files - now.files :], fault)
        if all_touched:
            self._warnings.give(
                f"files have gone from {self._folder}, and the others have new times, so nothing "
                f"shows whether one came after number {position}"
            )
        return {}

    def _rewritten(self, position: int, time: int) -> list[int]:
        """If the file at the position is as new, this is a copy, or else its content tells."""
        if not time or position not in self._times or self._times[position].written > time:
            return []
        return [n for n, times in self._times.items() if n < position and times.written > time]

    def mark(self, number: int, tables: list[Target]) -> None:
        """Notes that these have had the files up to this one. A lower one needs `rewind`."""
        while self._untallied and self._untallied[-1] <= number:
            self._tally.add(each := self._untallied.pop(), self._times[each])
        tally = self._tally.files << _SUM_BITS | self._tally.sum
        for table in tables:
            if table.position(self._time_slot) < self._tally.time:
                self._targets.move(table, self._time_slot, self._tally.time)
            changes, before = divmod(table.position(self._tally_slot), 1 << _TALLY_BITS)
            if before != tally:
                self._targets.move(table, self._tally_slot, changes + 1 << _TALLY_BITS | tally)
