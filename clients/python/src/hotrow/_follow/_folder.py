"""Follows a folder of delta files. The number that ends a file's name is its position."""

import errno
import json
import os
import re
import time
from pathlib import Path
from typing import BinaryIO

from ._faults import REFUSALS, Stop, Waiting, Warnings, log, reject
from ._marks import FileMarks
from ._roster import Roster
from ._stream import Options
from ._targets import Target, Targets

_SUFFIX = ".safetensors"
_NUMBER = re.compile(r"[0-9]+\Z")
_ANEW = "files that are numbered anew need a new --source"
_IDLE_SECONDS = 0.1
_MOST_HEADER_BYTES = 100_000_000  # The format's own limit.


class Folder:
    def __init__(self, targets: Targets, path: Path, options: Options) -> None:
        self._targets = targets
        self._path = Path(os.path.abspath(path))
        self._options = options
        self._source = options.source
        self._warnings = Warnings()
        self._marks = FileMarks(targets, options.source)
        self._roster = Roster(targets, options.source, self._path, options.allow_gaps)
        self._verified = False  # that the tables' marks are those of this folder's files
        self._known: set[int] = set()  # in the listing before
        self._merged = 0  # the last that this follower gave these tables
        self._end: int | None = None  # the last in the first listing
        self._unchanged: dict[int, tuple[tuple[int, ...], float]] = {}  # how, and since when
        self._had = (0, (0, 0))  # the file at the tables' position: its number, size and time

    def close(self) -> None:
        pass

    def rewind(self) -> None:
        for table in self._targets.tables.values():
            if table.remote:  # The daemon's refusal would be taken for a bad file.
                raise Stop(f"{table.name} is remote, and so cannot merge files; follow a topic")
        self._merged, self._verified, self._known = 0, False, set()
        log.info("following %s after number %d", self._path, self._position())

    def skip_to_end(self) -> None:
        if files := self._list():
            self._marks.mark(max(files), self._path / files[max(files)])
            self._roster.read(files)
            self._roster.mark(max(files), self._tables_in(range(max(files) + 1)))
            self._targets.advance(self._source, max(files))

    def _tables_in(self, positions: range) -> list[Target]:
        return [t for t in self._targets.tables.values() if t.position(self._source) in positions]

    def _position(self) -> int:
        return self._targets.hindmost(self._source).position(self._source)

    def step(self) -> bool:
        start = time.monotonic()
        files, position = self._list(), self._position()
        self._check_marks(files)
        self._check_rewritten(position, files)
        if files.keys() - self._known or max(files, default=0) > position:
            self._check_passed(files)
            self._check_last_taken(files)
        self._known = set(files)
        self._check_end(position, files)
        if self._end is None:
            self._end = max(files, default=0)
        due = sorted(number for number in files if number > position)
        self._unchanged = {number: self._observe(number, files[number]) for number in due}
        listing_seconds = time.monotonic() - start
        for number in due:
            if self._options.once and number > self._end:
                break
            self._check_turn(number, oldest=number == due[0] and number == min(files))
            if not self._settled(number, files[number]):
                break
            self._merge(number, files[number])
        if self._options.once and self._position() >= self._end:
            return True
        if self._options.once and not due:
            raise Waiting(f"number {self._end} has gone from {self._path}")
        time.sleep(max(_IDLE_SECONDS, 4 * listing_seconds))
        return False

    def _list(self) -> dict[int, str]:
        try:
            names = os.listdir(self._path)
        except (NotADirectoryError, PermissionError) as error:
            raise Stop(str(error)) from None
        except OSError as error:
            raise Waiting(str(error)) from None
        files: dict[int, str] = {}
        for name in names:
            if name.startswith((".", "_")):
                continue
            digits = name.endswith(_SUFFIX) and _NUMBER.search(name.removesuffix(_SUFFIX))
            if not digits:
                if _SUFFIX not in name or name.endswith(_SUFFIX):  # not one under way
                    self._warnings.give(f"passing over {name!r}: it is no NAME-NUMBER{_SUFFIX}")
            elif not 0 < (number := int(digits[0])) < 1 << 63:
                raise Stop(f"{name!r}: a delta's number must be from 1 to 2^63 - 1")
            elif files.setdefault(number, name) != name:
                raise Stop(f"{files[number]!r} and {name!r} have the same number")
        return files

    def _check_passed(self, files: dict[int, str]) -> None:
        """For files with numbers that a table is past."""
        self._roster.read(files)
        new = files.keys() - self._known if self._options.allow_gaps else ()
        missed = {n: f"it came after number {self._merged}" for n in new if n < self._merged}
        missed.update(self._roster.missed())
        for number, fault in sorted(missed.items()):
            if self._options.accept_loss and not self._options.set_aside:
                self._warnings.give(f"{files[number]!r}: {fault}; going on without")
            else:
                self._reject(number, files[number], fault)
        if missed:
            for at in sorted({t.position(self._source) for t in self._targets.tables.values()}):
                self._roster.mark(at, self._tables_in(range(at, at + 1)))
            self._roster.rewind()

    def _check_last_taken(self, files: dict[int, str]) -> None:
        """With gaps, only that file shows that none after it has been cleared away. If older ones
        are left, the trainer has gone back, or it was a bad one and has been taken away."""
        oldest = min(files)
        for table in self._tables_in(range(max(files))):
            at = table.position(self._source)
            if at in files or not self._marks.took_file(table):
                continue
            if self._options.allow_gaps or oldest < at:
                lack = f"number {at}, which {table.name} took last, has gone from {self._path}"
                may_be_aside = self._options.set_aside and oldest < at
                if not (self._options.accept_loss or may_be_aside):
                    raise Waiting(f"{lack}, so it may lack others; see --accept-loss")
                self._warnings.give(f"{lack}; going on")

    def _check_marks(self, files: dict[int, str]) -> None:
        """For what has happened while no follower was running."""
        if self._verified:
            return
        tables = {table.position(self._source): table for table in self._targets.tables.values()}
        for position in sorted(tables.keys() & files.keys()):
            name = files[position]
            if not self._marks.differs(tables[position], self._path / name):
                continue
            (_, _, time_ns), _ = self._observe(position, name)
            if 0 <= time.time() - time_ns / 1e9 < self._options.settle:
                raise Waiting(f"{name!r} is being written again")
            self._reject(position, name, f"{tables[position].name} took another file; {_ANEW}")
        self._verified = max(files, default=0) >= max(tables)

    def _check_rewritten(self, position: int, files: dict[int, str]) -> None:
        """A trainer that uses numbers again comes to this one before any that would be merged."""
        if position not in files:
            return
        (_, size, time_ns), _ = self._observe(position, files[position])
        if self._had[0] != position:
            if time.time() - time_ns / 1e9 >= self._options.settle:  # Else it may be under way.
                self._had = (position, (size, time_ns))
        elif self._had[1] != (size, time_ns):
            self._reject(position, files[position], f"it has been written again; {_ANEW}")
            self._had = (position, (size, time_ns))

    def _check_end(self, position: int, files: dict[int, str]) -> None:
        """It may also be a copy of the trainer's folder that lags, so this is no cause to stop."""
        if files and max(files) < position and not self._options.allow_gaps:
            name = self._targets.hindmost(self._source).name
            raise Waiting(
                f"{name} is at {position}, but {self._path} ends at {max(files)}; {_ANEW}"
            )

    def _check_turn(self, number: int, oldest: bool) -> None:
        wanted = self._position() + 1
        if number == wanted or self._options.allow_gaps:
            return
        lack = f"{self._path} has number {number}, but not {wanted}"
        if not (oldest and self._options.accept_loss):
            raise Waiting(f"{lack}; see --allow-gaps{' and --accept-loss' if oldest else ''}")
        self._warnings.give(f"{lack}; going on without")

    def _observe(self, number: int, name: str) -> tuple[tuple[int, ...], float]:
        try:
            status = (self._path / name).stat()
        except OSError as error:
            raise Waiting(str(error)) from None
        state = (status.st_ino, status.st_size, status.st_mtime_ns)
        before = self._unchanged.get(number)
        return before if before and before[0] == state else (state, time.monotonic())

    def _settled(self, number: int, name: str) -> bool:
        """False while the file changes. One that rests unfinished is a cause to wait."""
        settle = self._options.settle
        if time.monotonic() - self._observe(number, name)[1] < settle:
            return False
        path = self._path / name
        if not path.is_file():
            return True  # The daemon says what it is.
        try:
            with path.open("rb") as file:
                if _is_short(file) or (settle and _ends_in_hole(file)):
                    raise Waiting(f"{name!r} is not written to its end")
        except OSError as error:
            raise Waiting(str(error)) from None
        return True

    def _merge(self, number: int, name: str) -> None:
        self._marks.mark(number, self._path / name)
        self._roster.mark(number, self._tables_in(range(number)))
        try:
            self._targets.merge(self._source, number, self._path / name)
            log.info("merged %r", name)
        except REFUSALS as error:
            self._reject(number, name, str(error))
            self._targets.advance(self._source, number)
        self._merged = number
        (_, size, time_ns), _ = self._unchanged[number]
        self._had = (number, (size, time_ns))

    def _reject(self, number: int, name: str, error: str) -> None:
        note = {"position": number, "error": error, "path": str(self._path / name)}
        reject(self._options.set_aside, self._source, number, f"{name!r}, position {number}", note)


def _is_short(file: BinaryIO) -> bool:
    """Whether it has fewer bytes than it declares. Other damage is the daemon's to name."""
    size = os.fstat(file.fileno()).st_size
    header_bytes = int.from_bytes(file.read(8), "little")
    if header_bytes > _MOST_HEADER_BYTES:
        return False
    if size < 8 + header_bytes:
        return True
    try:
        tensors = json.loads(file.read(header_bytes))
        ends = [of["data_offsets"][1] for name, of in tensors.items() if name != "__metadata__"]
        return bool(size < 8 + header_bytes + max(ends))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False


def _ends_in_hole(file: BinaryIO) -> bool:
    """Some writers give a file its whole length first, and fill it afterwards."""
    try:
        os.lseek(file.fileno(), os.fstat(file.fileno()).st_size - 1, os.SEEK_DATA)
    except OSError as error:
        return error.errno == errno.ENXIO
    return False
