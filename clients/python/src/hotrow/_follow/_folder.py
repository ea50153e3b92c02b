"""Follows a folder of delta files. The number that ends a file's name is its position.

Each step lists the folder, checks the files up to each table's position against what the table
remembers, and merges the later ones in order. A file is marked once it has been merged.
"""

import os
import re
import time
from collections import deque
from pathlib import Path

from ._faults import REFUSALS, Stop, Waiting, Warnings, explain, log, reject
from ._files import File, Listing
from ._history import NOT_MERGED, REMEMBERED, History, digest
from ._stream import Options
from ._targets import Targets

_ANEW = "files that are numbered anew need a new --source"
_REPAIR = "load a table that has it or is older than it, or go on without it by --accept-loss"
_LOAD_ADVICE = re.compile(r"; [a-z ]*tensor[a-z ]* it over\Z")  # A follower has no such argument.
_IDLE_SECONDS = 0.1
_SETTLES_TO_GIVE_UP = 10  # on a file that is unfinished


class Folder:
    def __init__(self, targets: Targets, path: Path, options: Options) -> None:
        self._targets = targets
        self._path = Path(os.path.abspath(path))
        self._options = options
        self._source = options.source
        self._warnings = Warnings()
        self._listing = Listing(self._path)
        self._end: int | None = None  # the last in the first listing
        self._taken: deque[tuple[int, int]] = deque(maxlen=REMEMBERED)  # numbers and digests

    def close(self) -> None:
        pass

    def rewind(self) -> None:
        for table in self._targets.tables.values():
            if table.remote:  # The daemon's refusal would be taken for a bad file.
                raise Stop(f"{table.name} is remote, and so cannot merge files; follow a topic")
        log.info("following %s after number %d", self._path, self._position())

    def skip_to_end(self) -> None:
        try:
            self._skip(self._list())
        except OSError as error:
            raise Waiting(explain(error)) from None

    def step(self) -> bool:
        start = time.monotonic()
        try:
            files = self._list()
            due = [file.look() for number, file in files.items() if number > self._position()]
            checked = not files or all([self._check(each, files) for each in self._histories()])
            pause = max(_IDLE_SECONDS, 4 * (time.monotonic() - start))
            if checked and self._merge_due(due, files):
                return True
        except OSError as error:
            raise Waiting(explain(error)) from None
        time.sleep(pause)
        return False

    def _position(self) -> int:
        return self._targets.hindmost(self._source).position(self._source)

    def _histories(self) -> list[History]:
        return [History(self._targets, t, self._source) for t in self._targets.tables.values()]

    def _list(self) -> dict[int, File]:
        files, others = self._listing.read(), self._listing.others
        if others and not files and self._options.ends():
            raise Waiting(f"{self._path} has {others[0]!r}, but no NAME-NUMBER.safetensors")
        if self._end is None:
            self._end = max(files, default=0)
        return files

    def _digest_if_whole(self, file: File | None) -> int:
        whole = file and not file.look().is_unfinished(by_holes=self._options.settle > 0)
        return digest(file) if file and whole else NOT_MERGED

    def _skip(self, files: dict[int, File]) -> None:
        for history in self._histories():
            skipped = [file for number, file in files.items() if number > history.position]
            for file in skipped[-REMEMBERED:]:
                history.note_start(history.position)
                history.note(file.number, self._digest_if_whole(file))
        self._targets.advance(self._source, max(files, default=0))
        for history in self._histories():
            self._count(history, files)

    def _check(self, history: History, files: dict[int, File]) -> bool:
        """Of the files up to a table's position. False while one of them is being written."""
        if not (position := history.position):
            return True
        history.note_carried(self._taken)
        changed = history.changed(files)
        unmarked = position not in history.digests() and position <= max(files)
        resting = [*changed, files[position]] if unmarked and position in files else changed
        if not all([file.has_rested(self._options.settle) for file in resting]):
            return False
        for file in changed:
            fault = f"{history.table.name} took another file under this number"
            self._pass_over(file, f"{fault}; {_ANEW}. Otherwise {_REPAIR}")
            history.note(file.number, digest(file))
        if self._options.allow_gaps:
            self._check_late(history, files)
        self._check_gone(history, files)
        if unmarked:
            history.note(position, self._digest_if_whole(files.get(position)))
        self._count(history, files)
        return True

    def _check_late(self, history: History, files: dict[int, File]) -> None:
        name, late = history.table.name, history.late(files)
        for file in late:
            self._pass_over(file, f"it came after number {history.position}; {_REPAIR}")
        if history.surplus(files) > len(late):
            fault = f"a file below number {min(history.digests())} has come since {name} passed it"
            if not self._options.accept_loss:
                raise Stop(f"{self._path}: {fault}; {_REPAIR}")
            self._warnings.give(f"{fault}; going on without")
        for file in reversed(late):
            history.note(file.number, NOT_MERGED)
        if late:
            history.note_count(files)

    def _check_gone(self, history: History, files: dict[int, File]) -> None:
        """The folder may be a copy that lags, so these are no cause to stop."""
        name, at, gaps = history.table.name, history.position, self._options.allow_gaps
        if at in files:
            return
        if not gaps and max(files) < at == self._position():
            raise Waiting(f"{name} is at {at}, but {self._path} ends at {max(files)}; {_ANEW}")
        if min(files) < at and history.has_merged(at):
            lack = f"number {at}, which {name} took last, has gone from {self._path}; {_ANEW}"
        elif min(files) > at and gaps:
            lack = (
                f"{name} is at {at}, but {self._path} starts at {min(files)}, so files between may "
                "have been cleared away; load a newer table"
            )
        else:
            return
        if not self._options.accept_loss:
            raise Waiting(f"{lack}, or go on by --accept-loss")
        self._warnings.give(f"{lack}; going on")

    def _count(self, history: History, files: dict[int, File]) -> None:
        if self._options.allow_gaps and files and min(files) <= history.position <= max(files):
            history.note_count(files)

    def _merge_due(self, due: list[File], files: dict[int, File]) -> bool:
        """True if that is all that `once` asks for."""
        end = (self._end or 0) if self._options.once else None
        for file in due:
            if end is not None and file.number > end:
                break
            self._check_turn(file.number, oldest=file.number == min(files))
            if not file.has_rested(self._options.settle):
                break
            self._take(file, files)
        if end is None or self._position() >= end:
            return end is not None
        if not due or due[0].number > end:
            raise Waiting(f"number {end} has gone from {self._path}")
        return False

    def _check_turn(self, number: int, oldest: bool) -> None:
        wanted = self._position() + 1
        if number == wanted or self._options.allow_gaps:
            return
        lack = f"{self._path} has number {number}, but not {wanted}"
        if not (oldest and self._options.accept_loss):
            raise Waiting(f"{lack}; see --allow-gaps{' and --accept-loss' if oldest else ''}")
        self._warnings.give(f"{lack}; going on without")

    def _take(self, file: File, files: dict[int, File]) -> None:
        behind = [(each, each.position) for each in self._histories()]
        mark = digest(file)  # The file may be cleared away as soon as it has been merged.
        if fault := self._unfinished(file, files) or self._merge(file):
            self._reject(file, fault)
            self._targets.advance(self._source, file.number)
            mark = NOT_MERGED
        self._taken.append((file.number, mark))
        for history, before in behind:
            if before < file.number:
                history.note_start(before)
                history.note(file.number, mark)
                self._count(history, files)

    def _unfinished(self, file: File, files: dict[int, File]) -> str | None:
        """Waits for the rest of a file, unless its writer has plainly given up."""
        settle, fault = self._options.settle, "it is not written to its end"
        if not file.is_unfinished(by_holes=settle > 0):
            return None
        abandoned = file.number < max(files) and file.has_rested(_SETTLES_TO_GIVE_UP * settle)
        if abandoned and self._options.set_aside:
            return fault
        raise Waiting(
            f"{file}: {fault}; write it again, or once there is a later file, --set-aside FOLDER "
            "goes on without it"
        )

    def _merge(self, file: File) -> str | None:
        """Gives the daemon's refusal. A wrong --all is no fault of the file's, so it stops."""
        several = file.is_for_several_tables()
        if several and not self._targets.prefix:
            raise Stop(f"{file} has deltas for tables PREFIX/NAME; follow PREFIX with --all")
        if several is False and self._targets.prefix:
            raise Stop(f"{file} names no table; follow the one that it is for, without --all")
        try:
            self._targets.merge(self._source, file.number, file.path)
        except REFUSALS as error:
            return _LOAD_ADVICE.sub("", str(error))
        log.info("merged %r", file.path.name)
        return None

    def _pass_over(self, file: File, fault: str) -> None:
        """For a file that a table is past."""
        if self._options.accept_loss and not self._options.set_aside:
            self._warnings.give(f"{file}: {fault.partition(';')[0]}; going on without")
        else:
            self._reject(file, fault)

    def _reject(self, file: File, fault: str) -> None:
        note = {"position": file.number, "error": fault, "path": str(file.path)}
        reject(self._options.set_aside, self._source, file.number, str(file), note)
