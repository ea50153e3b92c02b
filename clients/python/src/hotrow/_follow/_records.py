"""Reads a topic's records. The manual has the format.

Records of one kind are checked and joined together, a field at a time, since NumPy would take
longer over each record than all the rest does. Whether a record is bad never depends on the others.
"""

import contextlib
import json
import math
import re
import struct
from collections.abc import Iterable
from itertools import starmap
from typing import Any

import msgpack
import numpy as np
import orjson
from numpy.typing import NDArray

from .._buffers import DTYPES
from .._session import Map
from ._targets import Target

_FIELDS = frozenset(("table", "op", "id", "ids", "values", "tags", "attributes"))
_MAP_STARTS = frozenset((*range(0x80, 0x90), 0xDE, 0xDF))
_REGISTRY_HEADER_BYTES = 5
_DECIMAL = re.compile(r"-?[0-9]{1,20}")
_ID_MASK = (1 << 64) - 1

Counts = list[int | None]
"""How many `ids` each record has, or None if it has one `id`. Empty if all have that."""


class BadRecord(Exception):
    pass


def decode(value: bytes | None) -> Map:
    """A record's fields. A tombstone has no value."""
    if value is None:
        return {"op": "delete"}
    if value and value[0] == 0:
        value = value[_REGISTRY_HEADER_BYTES:]
        if value[:1] != b"{":
            raise BadRecord("it looks like Avro or Protobuf; send JSON or MessagePack")
    try:
        packed = value and value[0] in _MAP_STARTS
        fields = msgpack.unpackb(value) if packed else _decode_json(value)
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"it is neither JSON nor MessagePack: {error}") from None
    if not isinstance(fields, dict):
        raise BadRecord("it must be an object with fields")
    return fields


def _decode_json(value: bytes) -> Any:
    try:
        return orjson.loads(value)
    except ValueError:
        return json.loads(value)  # It is slower, but takes what Python writes, such as Infinity.


def kind_of(fields: Map) -> tuple[object, ...]:
    """Records of one kind can be one write."""
    op, values, attributes = fields.get("op"), fields.get("values"), fields.get("attributes")
    return (
        "set" if op is None else op,
        (values.get("dtype"),) if type(values) is dict else values is None,
        fields.get("tags") is None,
        (attributes.keys() or None) if type(attributes) is dict else attributes,
    )


def count_rows(fields: Map) -> int:
    """Roughly, since the record has not been checked."""
    ids = fields.get("ids")
    if ids is None:
        return 1
    try:
        return max(int(ids["shape"][0]), 0) if type(ids) is dict else len(ids)
    except (LookupError, TypeError, ValueError, OverflowError):
        return 1


def read_batch(
    records: list[Map], keys: Iterable[bytes | None], key_format: str, table: Target
) -> tuple[str, Map]:
    """The client's method, and its arguments, for records of one kind."""
    names: set[str] = set().union(*records)
    if unknown := names - _FIELDS:
        raise BadRecord(f"{min(unknown, key=repr)!r:.80} is no known field")
    ids, counts = [fields.get("id") for fields in records], Counts()
    if "ids" in names:
        ids, counts = _several_ids(records, keys, key_format, table)
    elif None in ids:
        pairs = zip(ids, keys, strict=True)
        ids = [_key(key, key_format, table) if one is None else one for one, key in pairs]
    batch: Map = {"ids": _strings(ids, table) if table.string_keys else _integers(ids, "an id")}
    if (op := _op(records[0])) == "delete":
        return "delete", batch
    return "update", batch | {"op": op} | _written(records, counts, table.dim)


def _op(fields: Map) -> str:
    op = "set" if fields.get("op") is None else fields["op"]
    attributes = fields.get("attributes")
    if op not in ("set", "add", "delete"):
        raise BadRecord(f"op must be set, add or delete, not {op!r:.80}")
    if attributes is not None and not isinstance(attributes, dict):
        raise BadRecord("attributes must be an object")
    bare = fields.get("values") is None and fields.get("tags") is None and not attributes
    if bare != (op == "delete"):
        raise BadRecord(f"{op} {'needs' if bare else 'takes no'} values, tags or attributes")
    return op


def _written(records: list[Map], counts: Counts, dim: int) -> Map:
    first = records[0]
    written: Map = {}
    if first.get("values") is not None:
        values = [fields["values"] for fields in records]
        join = _join_tensors if isinstance(values[0], dict) else _join_arrays
        written["values"] = join(values, counts, dim).reshape(-1, dim)
    if first.get("tags") is not None:
        tags = _each([fields["tags"] for fields in records], counts, "tags")
        written["tags"] = _integers(tags, "a tag")
    for name in first.get("attributes") or ():
        given = [fields["attributes"][name] for fields in records]
        written.setdefault("attributes", {})[name] = _each(given, counts, f"attribute {name!r:.80}")
    return written


def _several_ids(
    records: list[Map], keys: Iterable[bytes | None], key_format: str, table: Target
) -> tuple[list[Any], Counts]:
    ids: list[Any] = []
    counts = Counts()
    for fields, key in zip(records, keys, strict=True):
        one, many = fields.get("id"), fields.get("ids")
        if many is None:
            ids.append(_key(key, key_format, table) if one is None else one)
        elif one is None:
            ids += (many := _list(many, "ids"))
        else:
            raise BadRecord("it has both id and ids")
        counts.append(None if many is None else len(many))
    return ids, counts


def _key(key: bytes | None, key_format: str, table: Target) -> int | str | bytes:
    if key is None:
        raise BadRecord("it has no id, no ids and no key")
    if key_format == "int64":
        if len(key) != 8:
            raise BadRecord(f"its key has {len(key)} bytes, and an int64 has 8")
        return int.from_bytes(key, "big")
    if table.string_keys:
        return key
    if not _DECIMAL.fullmatch(text := key.decode("latin-1")):
        raise BadRecord(f"its key {key!r:.80} is no decimal number; see --key-format")
    return int(text)


def _strings(ids: list[Any], table: Target) -> list[Any]:
    if not set(map(type, ids)) <= {str, bytes}:
        raise BadRecord(f"the keys of {table.name} are strings")
    return ids


def _integers(given: list[Any], what: str) -> NDArray[np.uint64]:
    if set(map(type, given)) <= {int}:
        with contextlib.suppress(OverflowError):
            return np.array(given, np.int64).view(np.uint64)
    return np.array([_integer(one, what) for one in given], np.uint64)


def _integer(given: Any, what: str) -> int:
    """As unsigned. JSON's writers often quote integers of 64 bits."""
    if type(given) is str and _DECIMAL.fullmatch(given):
        given = int(given)
    if type(given) is not int or not -(1 << 63) <= given <= _ID_MASK:
        raise BadRecord(f"{what} must be an integer of 64 bits, not {given!r:.80}")
    return given & _ID_MASK


def _each(given: list[Any], counts: Counts, what: str) -> list[Any]:
    """From an entry for each record to one for each row."""
    if not counts:
        return given
    rows: list[Any] = []
    for entry, count in zip(given, counts, strict=True):
        entries = [entry] if count is None else _list(entry, what)
        if count is not None and len(entries) != count:
            raise BadRecord(f"there are {count} ids, but {len(entries)} entries in {what}")
        rows += entries
    return rows


def _list(given: Any, what: str) -> list[Any]:
    if isinstance(given, dict):
        elements, shape = _tensor(given, what)
        given = elements.tolist() if len(shape) == 1 and elements.dtype.kind != "V" else None
    if not isinstance(given, list):
        raise BadRecord(f"{what} must be an array, or a tensor of one dimension")
    return given


def _tensor(given: Map, what: str) -> tuple[NDArray[Any], tuple[int, ...]]:
    """Its elements in one dimension, and its shape."""
    try:
        elements = np.frombuffer(given["data"], DTYPES[given["dtype"]])
        shape = tuple(given["shape"])
        if all(isinstance(length, int | float) for length in shape) and math.prod(shape) == len(
            elements
        ):
            return elements, shape
    except (KeyError, TypeError, ValueError):
        pass
    raise BadRecord(
        f"the tensor in {what} needs a dtype ({', '.join(DTYPES)}), a shape, and data of that size"
    )


def _shapes(given: list[Any], counts: Counts, dim: int) -> list[list[int]]:
    """That each record's values must have."""
    return [[dim] if count is None else [count, dim] for count in counts] or [[dim]] * len(given)


def _misshapen(shape: tuple[int, ...], wanted: list[int]) -> BadRecord:
    return BadRecord(f"values must have the shape {wanted}, not {list(shape)!r:.80}")


def _join_tensors(given: list[Map], counts: Counts, dim: int) -> NDArray[Any]:
    dtype = _tensor(given[0], "values")[0].dtype
    row_bytes = dim * dtype.itemsize
    for tensor, wanted in zip(given, _shapes(given, counts, dim), strict=True):
        data, size = tensor.get("data"), row_bytes * wanted[0] if len(wanted) > 1 else row_bytes
        fits = type(data) is bytes and len(data) == size
        if not fits or tensor.get("shape") != wanted:
            shape = _tensor(tensor, "values")[1]
            if size or not fits:  # Any empty tensor will do for no ids.
                raise _misshapen(shape, wanted)
    return np.frombuffer(b"".join([tensor["data"] for tensor in given]), dtype)


def _join_arrays(given: list[Any], counts: Counts, dim: int) -> NDArray[np.float64]:
    with contextlib.suppress(BadRecord, struct.error, OverflowError):
        rows = _each(given, counts, "values")
        if set(map(type, rows)) <= {list}:
            data = b"".join(starmap(struct.Struct(f"{dim}d").pack, rows))
            if not any(type(row[0]) is bool for row in rows):
                return np.frombuffer(data, np.float64)
    for values, wanted in zip(given, _shapes(given, counts, dim), strict=True):
        try:
            array = np.array(values)
        except ValueError:
            raise BadRecord("the rows in values must be equally long") from None
        if array.dtype.kind in "iuf" and list(array.shape) != wanted:
            raise _misshapen(array.shape, wanted)
    raise BadRecord("values must be an array of numbers")
