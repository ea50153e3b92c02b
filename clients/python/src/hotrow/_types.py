"""Arguments and results of the methods. docs/reference/protocol.md says what each field means."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ._session import Handle
from ._transfer import Ids, Key, Out, TensorLike

Pooling = Literal["sum", "mean", "max"]
Bounds = Literal["error", "warn", "ignore"]
OutputType = Literal["float32", "float16", "bfloat16"]

Array = Any
"""A NumPy array, or a BufferTensor where `out` named GPU memory."""


@dataclass(slots=True)
class Feature:
    """`offsets` have one entry more than there are bags. With `jagged` there are no `ids`."""

    table: str
    ids: Ids | None = None
    offsets: TensorLike | None = field(default=None, kw_only=True)
    lengths: TensorLike | None = field(default=None, kw_only=True)
    weights: TensorLike | None = field(default=None, kw_only=True)
    pool: Pooling | None = field(default=None, kw_only=True)
    tile: bool = field(default=False, kw_only=True)
    part: int | None = field(default=None, kw_only=True)
    out: Out | None = field(default=None, kw_only=True)
    if_generation: int | None = field(default=None, kw_only=True)


@dataclass(slots=True)
class Jagged:
    """The ids of all features, part after part, with as many bags in each part."""

    ids: Ids
    lengths: TensorLike
    weights: TensorLike | None = None
    parts: int | None = None


@dataclass(slots=True)
class IdLists:
    """A list of ids for each query, cut by `offsets`."""

    ids: Ids
    offsets: TensorLike


@dataclass(slots=True)
class Ticket:
    """A prefetched batch. Look it up or release it; one that is dropped is released too."""

    unique: int
    fetched: int
    _handle: Handle | None = field(repr=False)
    _rows: list[tuple[str, int]] = field(repr=False)


@dataclass(slots=True)
class NewTable:
    """What `create`, `load` or `rename` has put under a name."""

    version: int
    generation: int
    rows: int
    dim: int
    applied: bool = field(default=True, repr=False)
    """False if the table had had a merge's position, so that nothing changed."""


class Version(int):
    """A table's version after an `update` or a `delete`."""

    missing = 0
    """Of an update without values: the ids that have no row, and got none."""
    applied = True
    """False if the table had had the write's position, so that nothing changed."""


@dataclass(slots=True)
class Labels:
    """The side that was not asked for is empty. A word that is not printable UTF-8 is bytes."""

    ids: list[int]
    names: list[str | bytes | None]
    generation: int


@dataclass(slots=True)
class Records:
    """Each list has an entry for each id."""

    found: list[bool]
    tags: Array
    attributes: dict[str, list[Any]]
    version: int


@dataclass(slots=True)
class Page:
    """It may be empty before the end, where `cursor` is None. `names` are string keys."""

    ids: Array
    names: list[str | bytes] | None
    cursor: str | None
    version: int


@dataclass(slots=True)
class Lookup:
    outputs: list[Array]
    versions: list[int]
    invalid: list[int]
    missing: list[int]


@dataclass(slots=True)
class TopK:
    ids: Array
    scores: Array
    counts: Array
    version: int
    names: list[list[Key]] | None = None
    """With string keys: those of each query's ids, and None past its count."""


@dataclass(slots=True)
class Selection:
    indices: Array
    values: Array
    counts: Array
