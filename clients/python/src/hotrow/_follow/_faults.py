"""What keeps a follower from going on, and what it does with a bad record."""

import json
import logging
import os
from pathlib import Path
from urllib.parse import quote

from .. import errors
from .._session import Map

log = logging.getLogger("hotrow.follow")

REFUSALS = (errors.BadRequest, errors.BadFile, errors.OutOfBounds, errors.TooLarge)
"""The daemon's answers to a write that it will never take."""

_MOST_WARNINGS = 1000


class Stop(Exception):
    """Only the operator can put this right."""


class Waiting(Exception):
    """This may pass by itself."""


class Warnings:
    """Logs each text once."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def give(self, text: str) -> None:
        if text not in self._given and len(self._given) < _MOST_WARNINGS:
            self._given.add(text)
            log.warning("%s", text)


def explain(error: Exception) -> str:
    """Without Python's own "[Errno 2]"."""
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    return f"{error.filename}: {error.strerror}" if error.filename else error.strerror


def reject(aside: Path | None, source: str, number: int, place: str, note: Map) -> None:
    """Stops at a bad record, or keeps its `note` on disk before any position passes it."""
    if not aside:
        raise Stop(f"{place}: {note['error']}; --set-aside FOLDER goes on without it")
    path = aside / f"{quote(source, safe='')[-200:]}-{number}.json"
    try:
        _write_durably(path, json.dumps({"source": source} | note) + "\n")
    except OSError as error:
        raise Stop(f"{place} cannot be set aside: {explain(error)}") from None
    log.warning("%s: %s; set aside as %s", place, note["error"], path)


def _write_durably(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{os.urandom(8).hex()}")
    try:
        with unfinished.open("x") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
