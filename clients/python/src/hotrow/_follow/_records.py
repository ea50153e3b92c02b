"""Reads a topic's records, and joins those of one kind into a write. The manual has the format."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from .._buffers import DTYPES
from .._session import Map
from ._targets import Target

_FIELDS = frozenset(("table", "op", "id", "ids", "values", "tags", "attributes"))
_MAP_STARTS = frozenset((*range(0x80, 0x90), 0xDE, 0xDF))
_REGISTRY_HEADER_BYTES = 5
_DECIMAL = re.compile(r"-?[0-9]{1,20}")
_ID_MASK = (1 << 64) - 1


class BadRecord(Exception):
    pass


@dataclass(slots=True)
class Change:
    """One record's rows."""

    op: str
    ids: list[Any]
    values: NDArray[Any] | None = None
    tags: list[int] | None = None
    attributes: dict[str, list[Any]] | None = None

    def kind(self) -> tuple[object, ...]:
        """Changes of one kind can be one write."""
        dtype = "" if self.values is None else self.values.dtype.char
        return self.op, dtype, self.tags is None, self.attributes and set(self.attributes)


def decode(value: bytes | None) -> Map:
    """A record's fields. A tombstone has no value."""
    if value is None:
        return {"op": "delete"}
    if value[:1] == b"\0":
        value = value[_REGISTRY_HEADER_BYTES:]
        if value[:1] != b"{":
            raise BadRecord("it looks like Avro or Protobuf; send JSON or MessagePack")
    try:
        packed = value and value[0] in _MAP_STARTS
        fields = msgpack.unpackb(value) if packed else json.loads(value)
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"it is neither JSON nor MessagePack: {error}") from None
    if not isinstance(fields, dict):
        raise BadRecord("it must be an object with fields")
    return fields


def read_change(fields: Map, key: bytes | None, key_format: str, table: Target) -> Change:
    if not fields.keys() <= _FIELDS:
        raise BadRecord(f"{next(f for f in fields if f not in _FIELDS)!r:.80} is no known field")
    op, many = fields.get("op"), fields.get("ids") is not None
    change = Change("set" if op is None else op, _ids(fields, key, key_format, table))
    values, tags, attributes = fields.get("values"), fields.get("tags"), fields.get("attributes")
    bare = values is None and tags is None and not attributes
    if change.op not in ("set", "add", "delete"):
        raise BadRecord(f"op must be set, add or delete, not {op!r:.80}")
    if bare != (change.op == "delete"):
        raise BadRecord(f"{change.op} {'needs' if bare else 'takes no'} values, tags or attributes")
    count = len(change.ids)
    if values is not None:
        change.values = _values(values, (count, table.dim) if many else (table.dim,))
    if tags is not None:
        change.tags = [_integer(tag, "a tag") for tag in _each(tags, many, count, "tags")]
    if attributes is not None and not isinstance(attributes, dict):
        raise BadRecord("attributes must be an object")
    if attributes:
        change.attributes = {
            name: _each(of, many, count, f"attribute {name!r:.80}")
            for name, of in attributes.items()
        }
    return change


def join(changes: Sequence[Change], table: Target) -> tuple[str, Map]:
    """The client's method, and its arguments, for changes of one kind."""
    first = changes[0]
    ids = [one for change in changes for one in change.ids]
    batch: Map = {"ids": ids if table.string_keys else np.array(ids, np.uint64)}
    if first.op == "delete":
        return "delete", batch
    if first.values is not None:
        rows = [change.values for change in changes if change.values is not None]
        batch["values"] = np.concatenate(rows).reshape(len(ids), table.dim)
    if first.tags is not None:
        batch["tags"] = np.array([t for change in changes for t in change.tags or ()], np.uint64)
    if first.attributes:
        batch["attributes"] = {
            name: [value for change in changes for value in (change.attributes or {})[name]]
            for name in first.attributes
        }
    return "update", batch | {"op": first.op}


def _ids(fields: Map, key: bytes | None, key_format: str, table: Target) -> list[Any]:
    one, many = fields.get("id"), fields.get("ids")
    if one is not None and many is not None:
        raise BadRecord("it has both id and ids")
    if many is None:
        ids = [_key(key, key_format, table) if one is None else one]
    else:
        ids = _list(many, "ids")
    if not table.string_keys:
        return [_integer(given, "an id") for given in ids]
    if not all(isinstance(given, str | bytes) for given in ids):
        raise BadRecord(f"the keys of {table.name} are strings")
    return ids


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
    return text


def _integer(given: Any, what: str) -> int:
    """As unsigned. JSON's writers often quote integers of 64 bits."""
    if type(given) is str and _DECIMAL.fullmatch(given):
        given = int(given)
    if type(given) is not int or not -(1 << 63) <= given <= _ID_MASK:
        raise BadRecord(f"{what} must be an integer of 64 bits, not {given!r:.80}")
    return given & _ID_MASK


def _each(given: Any, many: bool, count: int, what: str) -> list[Any]:
    entries = _list(given, what) if many else [given]
    if len(entries) != count:
        raise BadRecord(f"there are {count} ids, but {len(entries)} entries in {what}")
    return entries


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
        if all(type(length) is int for length in shape) and math.prod(shape) == len(elements):
            return elements, shape
    except (KeyError, TypeError, ValueError):
        pass
    raise BadRecord(
        f"the tensor in {what} needs a dtype ({', '.join(DTYPES)}), a shape, and data of that size"
    )


def _values(given: Any, wanted: tuple[int, ...]) -> NDArray[Any]:
    """In one dimension."""
    if isinstance(given, dict):
        elements, shape = _tensor(given, "values")
    else:
        try:
            array = np.array(given)
        except ValueError:
            raise BadRecord("the rows in values must be equally long") from None
        if array.dtype.kind not in "iuf":
            raise BadRecord("values must be an array of numbers")
        elements, shape = array.astype(np.float64, copy=False).ravel(), array.shape
    if shape != wanted and (len(elements) or wanted[0]):
        raise BadRecord(f"values must have the shape {list(wanted)}, not {list(shape)!r:.80}")
    return elements
