"""The delta files of a folder: their numbers, and what can be seen of each without merging it."""

import errno
import json
import os
import re
import time
import zlib
from pathlib import Path
from typing import BinaryIO

from ._faults import Stop, Waiting, Warnings

NUMBERS = 9 * 10**13  # A mark has a file's number and five more digits, in 63 bits.

_SUFFIX = ".safetensors"
_NAME = re.compile(r"(.*?)([0-9]+)\.safetensors", re.DOTALL)
_MISNAMED = re.compile(r".*[0-9].*\.(safetensors|npz)(\.(gz|bz2|xz|zst|zip))?", re.DOTALL)
_DATED = re.compile(r".*(19|20)[0-9]{2}[-_.][01][0-9][-_.][0-3][0-9]\.safetensors", re.DOTALL)
_ONE_NUMBER = "write a date or a time as one number, such as 20270130"
_MOST_HEADER_BYTES = 100_000_000  # The format's own limit.
_BLOCKS, _BLOCK_BYTES = 64, 1 << 14  # of a checksum


class File:
    """As it was at the last `look`. Any method may raise OSError."""

    def __init__(self, path: Path, number: int) -> None:
        self.path = path
        self.number = number
        self._state: tuple[int, ...] = ()
        self._since = 0.0
        self._checksum: int | None = None

    def __str__(self) -> str:
        return f"{self.path.name!r}, position {self.number}"

    def look(self) -> "File":
        status = self.path.stat()
        state = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if state != self._state:
            self._state, self._since, self._checksum = state, time.monotonic(), None
        return self

    def has_rested(self, seconds: float) -> bool:
        self.look()
        return time.monotonic() - self._since >= seconds

    def checksum(self) -> int:
        """Of samples, so that a start does not have to read many large files."""
        if self._checksum is None:
            self._checksum = _checksum(self.path) if self.path.is_file() else 0
        return self._checksum

    def is_unfinished(self, by_holes: bool) -> bool:
        if not self.path.is_file():
            return False  # The daemon says what it is.
        with self.path.open("rb") as file:
            _, length = _read_header(file)
            return os.fstat(file.fileno()).st_size < length or (by_holes and _ends_in_hole(file))

    def is_for_several_tables(self) -> bool | None:
        """None if the names of its tensors do not tell."""
        if not self.path.is_file():
            return None
        with self.path.open("rb") as file:
            names, _ = _read_header(file)
        parts = [name.rpartition(".") for name in names]
        dots = [dot for _, dot, end in parts if end in ("ids", "keys", "deleted")]
        return all(dots) if dots else None


class Listing:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._warnings = Warnings()
        self._files: dict[str, File] = {}
        self.others: list[str] = []  # the names that were passed over

    def read(self) -> dict[int, File]:
        """By rising number."""
        try:
            names = os.listdir(self._folder)
        except (NotADirectoryError, PermissionError) as error:
            raise Stop(f"{self._folder}: {error.strerror}") from None
        names = sorted(name for name in names if not name.startswith((".", "_")))
        matches = {name: _NAME.fullmatch(name) for name in names}
        deltas = [match for match in matches.values() if match]
        self.others = [name for name, match in matches.items() if not match]
        for name in self.others:
            self._pass_over(name)
        _check_one_series(deltas)
        self._files = {of[0]: self._files.get(of[0]) or self._admit(of) for of in deltas}
        files: dict[int, File] = {}
        for file in sorted(self._files.values(), key=lambda file: file.number):
            if (first := files.setdefault(file.number, file)) is not file:
                raise Stop(f"{first.path.name!r} and {file.path.name!r} have the same number")
        return files

    def _pass_over(self, name: str) -> None:
        if _MISNAMED.fullmatch(name):  # It may be on its way to its right name.
            raise Waiting(
                f"{name!r} looks like a delta, but is no NAME-NUMBER{_SUFFIX}; make it one, "
                "or if it is none, put _ before its name"
            )
        if _SUFFIX not in name or name.endswith(_SUFFIX):  # not one under way
            self._warnings.give(f"passing over {name!r}: it is no NAME-NUMBER{_SUFFIX}")

    def _admit(self, match: re.Match[str]) -> File:
        name, number = match[0], int(match[2])
        if _DATED.fullmatch(name):
            raise Stop(f"{name!r}: only {match[2]} would count as its number; {_ONE_NUMBER}")
        if number == 0:
            raise Stop(
                f"{name!r}: numbers start at 1, since a table that has had nothing is at 0. Have "
                "the trainer count from 1. Or, if the tables have had no later file, merge this "
                "one by hotrow load --merge, and put _ before its name"
            )
        if number >= NUMBERS:
            raise Stop(
                f"{name!r}: a number must be below {NUMBERS:,}; give a time in seconds or "
                "milliseconds"
            )
        return File(self._folder / name, number)


def _check_one_series(deltas: list[re.Match[str]]) -> None:
    for other in deltas:
        if other[1] != deltas[0][1]:
            raise Stop(
                f"{deltas[0][0]!r} and {other[0]!r} differ before their numbers, so their order "
                f"is not known; give each series a folder of its own, and {_ONE_NUMBER}"
            )


def _checksum(path: Path) -> int:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        checksum = zlib.crc32(size.to_bytes(8, "little"))
        if size <= _BLOCKS * _BLOCK_BYTES:
            return zlib.crc32(file.read(size), checksum)
        for block in range(_BLOCKS):
            file.seek(block * (size - _BLOCK_BYTES) // (_BLOCKS - 1))
            checksum = zlib.crc32(file.read(_BLOCK_BYTES), checksum)
        return checksum


def _read_header(file: BinaryIO) -> tuple[list[str], int]:
    """Its tensors, and the length that it declares. Other damage is the daemon's to name."""
    header_bytes = int.from_bytes(file.read(8), "little")
    if header_bytes > _MOST_HEADER_BYTES:
        return [], 0
    try:
        tensors = json.loads(file.read(header_bytes))
        ends = {key: of["data_offsets"][1] for key, of in tensors.items() if key != "__metadata__"}
        return list(ends), 8 + header_bytes + max(ends.values())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return [], 8 + header_bytes


def _ends_in_hole(file: BinaryIO) -> bool:
    """Some writers give a file its whole length first, and fill it afterwards."""
    try:
        os.lseek(file.fileno(), os.fstat(file.fileno()).st_size - 1, os.SEEK_DATA)
    except OSError as error:
        return error.errno == errno.ENXIO
    return False
