"""What a table remembers of a folder: the number and the checksum of its latest files.

Where numbers have gaps, it also remembers how many files there are up to its position. Files' times
play no part, since copies and backups change them. docs/reference/storage.md gives the marks.
"""

from collections.abc import Iterable

from ._files import File
from ._marks import mark_name
from ._targets import Target, Targets

REMEMBERED = 32  # files
NOT_MERGED = 1  # in place of a checksum

_DIGITS = 10**5
_TAGS = 99_991  # A prime, so that no usual step leads to the same tag.


def digest(file: File) -> int:
    return 2 + file.checksum() % (_DIGITS - 2)


class History:
    """One table's. It is read from the table's positions, and lasts no longer than they do."""

    def __init__(self, targets: Targets, table: Target, source: str) -> None:
        self.table = table
        self._targets = targets
        self._source = source
        self._slots = [mark_name(f"file{slot}", source) for slot in range(REMEMBERED)]
        self._count_slot = mark_name("count", source)

    @property
    def position(self) -> int:
        return self.table.position(self._source)

    def digests(self) -> dict[int, set[int]]:
        """By number. A file that was changed and then accepted has several."""
        digests: dict[int, set[int]] = {}
        for mark in filter(None, map(self.table.position, self._slots)):
            digests.setdefault(mark // _DIGITS, set()).add(mark % _DIGITS)
        return digests

    def has_merged(self, number: int) -> bool:
        return NOT_MERGED not in self.digests().get(number, {NOT_MERGED})

    def changed(self, files: dict[int, File]) -> list[File]:
        return [
            files[number]
            for number, digests in self.digests().items()
            if number in files
            and number <= self.position
            and digests.isdisjoint((NOT_MERGED, digest(files[number].look())))
        ]

    def late(self, files: dict[int, File]) -> list[File]:
        digests, position = self.digests(), self.position
        oldest = min(digests, default=position)
        return [file for n, file in files.items() if oldest < n < position and n not in digests]

    def note(self, number: int, digest: int) -> None:
        """In place of the lowest mark. A mark can only rise."""
        marks = {self.table.position(slot): slot for slot in reversed(self._slots)}
        mark, lowest = number * _DIGITS + digest, min(marks)
        if mark in marks or number < lowest // _DIGITS:
            return
        # If the lowest is of the same file and too high, that file is forgotten.
        self._targets.mark(self.table, marks[lowest], mark if mark > lowest else max(marks))

    def note_start(self, position: int) -> None:
        """So that a file which comes between this position and the first file is seen."""
        if not self.digests():
            self.note(position, NOT_MERGED)

    def note_carried(self, taken: Iterable[tuple[int, int]]) -> None:
        """Of the files that this run has taken. A swap may carry their merges, but no mark."""
        newest = max(self.digests(), default=self.position)
        for number, digest in sorted(taken):
            if newest < number <= self.position:
                self.note(number, digest)

    def _tagged_count(self, files: dict[int, File]) -> int:
        position = self.position
        count = min(sum(number <= position for number in files), _DIGITS - 1)
        return position % _TAGS * _DIGITS + count

    def surplus(self, files: dict[int, File]) -> int:
        """How many more files there are up to its position than when they were last counted."""
        mark = self.table.position(self._count_slot)
        tag, count = divmod(self._tagged_count(files), _DIGITS)
        return count - mark % _DIGITS if mark and mark // _DIGITS % _DIGITS == tag else 0

    def note_count(self, files: dict[int, File]) -> None:
        changes, before = divmod(self.table.position(self._count_slot), _DIGITS**2)
        if (now := self._tagged_count(files)) != before:
            self._targets.mark(self.table, self._count_slot, (changes + 1) * _DIGITS**2 + now)
