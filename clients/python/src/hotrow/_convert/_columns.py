"""Which columns hold a table's values, and which its ids. What could be either is refused."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._conversion import Options, listing
from ._part import UNNAMED_INDEX, Kind

# The daemon has the same rule for text, and test_convert.py holds the two together.
_ID_NAME = re.compile(r"(?i:ids?|key|index|idx|.*[_ .-]id)|.+I[dD]")
_NUMBERS = ("float", "integer")
_TELLING_ROWS = 4  # In fewer, a column of values may be whole by chance.


@dataclass
class Roles:
    values: list[str]
    ids: str | None
    unused: list[str]  # and not skipped


def described(kinds: Mapping[str, Kind]) -> str:
    return listing([f"{name} ({kind})" for name, kind in kinds.items()])


def _find_ids(free: Mapping[str, Kind], index: Collection[str]) -> str | None:
    """A column that is named like ids, or a data frame's named index."""
    named = [
        name
        for name, kind in free.items()
        if kind not in ("vector", "integers", "strings")
        and (_ID_NAME.fullmatch(name) or (name in index and name != UNNAMED_INDEX))
    ]
    if len(named) > 1:
        raise ValueError(
            f"{' or '.join(named)} may hold the ids: give --id-column with one of them, or none"
        )
    return named[0] if named else None


def _find_values(free: Mapping[str, Kind], settled: bool, has_ids: bool) -> list[str]:
    """`settled` says that every column of numbers among `free` holds values."""
    vectors = [name for name, kind in free.items() if kind == "vector"]
    vectors = vectors or [name for name, kind in free.items() if kind == "integers"]
    if len(vectors) == 1 and not _ID_NAME.fullmatch(vectors[0]):
        return vectors
    numbers = [name for name, kind in free.items() if kind in _NUMBERS]
    floats = [name for name in numbers if free[name] == "float"]
    if settled and numbers and not vectors:
        return numbers
    mixed = has_ids and floats != numbers
    if vectors or not floats or mixed or any(map(_ID_NAME.fullmatch, floats)):
        raise ValueError(
            "say which columns hold the values with --columns, or which do not with "
            f"--skip-columns: {described(free)}"
        )
    return floats


def choose_roles(
    kinds: Mapping[str, Kind], index: Collection[str], attributes: Collection[str], options: Options
) -> Roles:
    def given(names: list[str] | None) -> list[str]:
        return [] if not names or (names == ["none"] and "none" not in kinds) else names

    skipped = given(options.skip_columns)
    id_column = given([options.id_column] if options.id_column else None)
    for name in options.columns or []:
        if kinds.get(name) not in ("vector", "integers", "decimal", *_NUMBERS):
            raise ValueError(f"there is no column {name} of numbers, only: {described(kinds)}")
    for name in skipped + id_column:
        if name not in kinds:
            raise ValueError(f"there is no column {name}, only: {described(kinds)}")

    taken = {*(options.columns or []), *skipped, *id_column, *attributes}
    free = {name: kind for name, kind in kinds.items() if name not in taken}
    ids = next(iter(id_column), None) if options.id_column else _find_ids(free, index)
    unnamed_index = free.get(UNNAMED_INDEX) in ("integer", "string")
    free = {name: kind for name, kind in free.items() if name not in (ids, UNNAMED_INDEX)}
    decided = bool(ids or options.id_column)
    values = options.columns or _find_values(free, options.skip_columns is not None, decided)
    unused = [name for name in free if name not in values]
    if decided:
        return Roles(values, ids, unused)
    for name in unused:
        if free[name] == "integer":
            raise ValueError(
                f"column {name} may hold ids: give --id-column {name}, or --id-column none to "
                "number the rows from 0"
            )
    return Roles(values, UNNAMED_INDEX if unnamed_index else None, unused)


def refuse_ids_among_values(columns: Mapping[str, NDArray[Any]]) -> None:
    """By their first rows. pandas turns integers into floats at many a step."""
    whole = {name: each for name, each in columns.items() if (each == np.trunc(each)).all()}
    if 2 * len(whole) > len(columns):
        return
    for name, each in whole.items():
        if len(np.unique(each)) == len(each) >= _TELLING_ROWS:
            raise ValueError(
                f"column {name} has whole numbers that all differ, so it may hold ids: give "
                f"--id-column {name}, or --skip-columns with it or none"
            )
