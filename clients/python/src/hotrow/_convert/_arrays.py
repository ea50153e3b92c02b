"""From a piece of an Arrow column to rows, ids or keys. A fault is a RowError."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ._conversion import RowError
from ._part import is_spark_vector, kind_of

_MOST_DIM = 16384
_MOST_KEY_BYTES = 1024
_SPARK_SPARSE = 0


def refuse_where(faulty: Any, what: str, remedy: str = "") -> None:
    if (rows := np.flatnonzero(faulty)).size:
        raise RowError(what, rows[0], remedy)


def plain(column: Any) -> Any:
    """Without its extension type or its dictionary."""
    if isinstance(column.type, pa.BaseExtensionType):
        return plain(column.storage)
    return plain(column.dictionary_decode()) if pa.types.is_dictionary(column.type) else column


def _filled(name: str, column: Any) -> Any:
    column = plain(column)
    refuse_where(column.is_null(), f"{name} is empty")
    return column


def as_numbers(name: str, column: Any) -> NDArray[Any]:
    """A null is NaN."""
    kind = kind_of(column.type)
    if kind not in ("float", "integer", "decimal", "empty"):
        raise RowError(f"{name} has {column.type} in place of numbers", 0)
    return np.asarray(column if kind in ("float", "integer") else column.cast(pa.float64()))


def to_float32(name: str, values: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32, copy=False)
    if (
        values.dtype == np.float64
        and (faulty := np.argwhere(np.isinf(rounded) != np.isinf(values))).size
    ):
        raise RowError(f"{name} has a value that float32 cannot hold", faulty[0][0])
    return rounded


def list_members(name: str, column: Any) -> tuple[NDArray[Any], Any]:
    """The lists' lengths, and all their members. A null is an empty list."""
    if pa.types.is_null(column.type):
        return np.zeros(len(column), int), column[:0]
    if not hasattr(column.type, "value_field"):
        raise RowError(f"{name} has {column.type} in place of lists", 0)
    lengths = np.asarray(pc.list_value_length(column).fill_null(0))
    members = column.flatten()
    if members.null_count:
        row = np.searchsorted(lengths.cumsum(), pc.index(members.is_null(), True).as_py(), "right")
        raise RowError(f"{name} has an empty value", int(row))
    return lengths, members


def _lists(name: str, column: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    lengths, members = list_members(name, column)
    return lengths, as_numbers(name, members)


def _dim(name: str, lengths: NDArray[Any], dim: int | None) -> int:
    refuse_where(lengths < 1, f"{name} is empty")
    refuse_where(lengths > _MOST_DIM, f"{name} has more than {_MOST_DIM} values")
    dim = dim or int(lengths[0])
    if (ragged := np.flatnonzero(lengths != dim)).size:
        what = f"{name} has {lengths[ragged[0]]} values"
        raise RowError(what, ragged[0], f"the first row has {dim}")
    return dim


def _spark_vectors(name: str, column: Any, dim: int | None) -> NDArray[Any]:
    """Each is dense, or has a `size` and the `indices` of its `values`."""
    fields = dict(zip((field.name for field in column.type), column.flatten(), strict=True))
    sparse = np.asarray(_filled(name, fields["type"])) == _SPARK_SPARSE
    lengths, values = _lists(name, fields["values"])
    if not sparse.any():
        return values.reshape(len(column), _dim(name, lengths, dim))
    if not {"size", "indices"} <= fields.keys():
        refuse_where(sparse, f"{name} is sparse, but has no size or no indices,")
    dim = _dim(name, np.where(sparse, np.asarray(fields["size"].fill_null(0)), lengths), dim)
    counts, indices = _lists(name, fields["indices"])
    refuse_where(counts != lengths * sparse, f"{name} has not as many indices as values")
    rows = np.repeat(np.arange(len(column)), lengths)
    places = np.arange(len(values)) - np.repeat(lengths.cumsum() - lengths, lengths)
    places[sparse[rows]] = indices
    repeated = np.diff(rows * dim + places, prepend=-1) <= 0
    if (faulty := np.flatnonzero((places < 0) | (places >= dim) | repeated)).size:
        raise RowError(f"{name} has an index out of range or of order", rows[faulty[0]])
    dense = np.zeros((len(column), dim), values.dtype)
    dense[rows, places] = values
    return dense


def read_values(name: str, column: Any, dim: int | None) -> NDArray[Any]:
    """As [rows, dim]. The first piece, whose `dim` is None, settles it."""
    column = _filled(name, column)
    if is_spark_vector(column.type):
        return _spark_vectors(name, column, dim)
    if hasattr(column.type, "value_field"):
        lengths, values = _lists(name, column)
    else:
        lengths, values = np.ones(len(column), int), as_numbers(name, column)
    return values.reshape(len(column), _dim(name, lengths, dim))


def whole_numbers(name: str, column: Any, remedy: str) -> NDArray[np.int64]:
    """Floats count while they tell neighbours apart. A uint64 keeps its bits, and a null is 0."""
    kind = kind_of(column.type)
    if kind == "decimal":
        numbers = [each or 0 for each in column.to_pylist()]
        inexact = [each != int(each) or not -(1 << 63) <= each < 1 << 64 for each in numbers]
        refuse_where(inexact, f"{name} is no 64-bit integer", remedy)
        return np.array([int(each) % (1 << 64) for each in numbers], np.uint64).view(np.int64)
    if kind not in ("float", "integer"):
        raise RowError(f"{name} has {column.type} in place of integers", 0, remedy)
    values = np.asarray(column.fill_null(0) if column.null_count else column)
    if kind == "float":
        refuse_where(values != np.trunc(values), f"{name} is no whole number", remedy)
        too_large = np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)
        refuse_where(too_large, f"{name} is too large for its floats to be exact", remedy)
    return values.astype(np.int64)


def read_ids(name: str, column: Any) -> NDArray[np.int64]:
    return whole_numbers(name, _filled(name, column), "give another --id-column, or none")


def as_bytes(name: str, column: Any, most_bytes: int) -> list[bytes]:
    """Each value as UTF-8. A null has none."""
    if kind_of(column.type) not in ("string", "integer", "decimal", "boolean", "empty"):
        raise RowError(f"{name} has {column.type} in place of strings", 0)
    texts: list[bytes] = column.cast(pa.string()).fill_null("").cast(pa.binary()).to_pylist()
    refuse_where([len(text) > most_bytes for text in texts], f"{name} has over {most_bytes} bytes")
    return texts


def read_keys(name: str, column: Any) -> NDArray[np.uint8]:
    """With a NUL after each."""
    keys = as_bytes(name, _filled(name, column), _MOST_KEY_BYTES)
    refuse_where([b"\0" in key for key in keys], f"{name} has a NUL byte")
    return np.frombuffer(b"\0".join([*keys, b""]), np.uint8)
