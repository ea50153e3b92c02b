"""What the user asks of a format, and what a format gives back."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

PIECE_VALUES = 1 << 18
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Options:
    """The command's flags. None is one that was not given."""

    tensor: str | None = None
    columns: list[str] | None = None
    skip_columns: list[str] | None = None
    id_column: str | None = None
    keys: str | None = None
    attributes: list[str] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header_lines: int | None = None

    def allow_only(self, names: Collection[str], source: Path, format_name: str) -> None:
        for name in (each.name for each in fields(self)):
            if name not in names and getattr(self, name) is not None:
                flag = name.replace("_", "-")
                raise ValueError(f"{source} is {format_name}, which has no use for --{flag}")


@dataclass
class Conversion:
    """A tensor is its pieces, one below the other. `rows` are whole before any other is begun."""

    tensors: dict[str, Iterable[NDArray[Any]]]
    metadata: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # whole once the tensors have been read


class RowError(ValueError):
    """A fault in a row of a piece. Whoever knows where the piece began tells the user."""

    def __init__(self, what: str, row: int, remedy: str = "") -> None:
        super().__init__(what)
        self.row = int(row)
        self.remedy = remedy


def listing(names: Collection[str]) -> str:
    """For a message. A table may have thousands of columns."""
    more = len(names) - _NAMES_SHOWN
    return ", ".join(list(names)[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
