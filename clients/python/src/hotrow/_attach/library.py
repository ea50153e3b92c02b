"""Finds libhotrow, and declares what attaching needs of its headers."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import shutil
from collections.abc import Iterator
from ctypes import (
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_int,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

from .. import errors

_NAME = "libhotrow.so.0"

DEVICE_HOST = -1
DTYPES = {
    name: number
    for number, name in enumerate(
        ("float32", "float16", "bfloat16", "float64", "int32", "int64", "uint64")
    )
}
POOLS = {None: 0, "none": 0, "sum": 1, "mean": 2, "max": 3}
BOUNDS = {None: 0, "error": 0, "warn": 1, "ignore": 2}


class Options(Structure):
    _fields_ = [
        ("socket", c_char_p),
        ("timeout_ms", c_uint32),
        ("spin_us", c_int),
        ("reserved", c_uint64 * 14),
    ]


class Tensor(Structure):
    _fields_ = [
        ("dtype", c_int),
        ("rank", c_uint32),
        ("rows", c_uint64),
        ("columns", c_uint64),
        ("data", c_void_p),
        ("reserved", c_uint64 * 4),
    ]


class Feature(Structure):
    _fields_ = [
        ("table", c_char_p),
        ("if_generation", c_uint64),
        ("ids", Tensor),
        ("offsets", Tensor),
        ("lengths", Tensor),
        ("weights", Tensor),
        ("pool", c_int),
        ("tile", c_bool),
        ("out", c_uint64 * 3),
        ("has_part", c_bool),
        ("part", c_int64),
        ("reserved", c_uint64 * 16),
    ]


class Jagged(Structure):
    _fields_ = [
        ("ids", Tensor),
        ("lengths", Tensor),
        ("weights", Tensor),
        ("parts", c_uint64),
        ("reserved", c_uint64 * 15),
    ]


class Output(Structure):
    _fields_ = [("data", c_void_p), ("rows", c_uint64), ("columns", c_uint64)]


class Gathered(Structure):
    _fields_ = [
        ("generation", c_uint64),
        ("version", c_uint64),
        ("invalid", c_uint64),
        ("missing", c_uint64),
        ("reserved", c_uint64 * 4),
    ]


class GatherArgs(Structure):
    _fields_ = [
        ("features", POINTER(Feature)),
        ("feature_count", ctypes.c_size_t),
        ("jagged", POINTER(Jagged)),
        ("dtype", c_int),
        ("bounds", c_int),
        ("batch", c_uint64),
        ("concat", c_bool),
        ("wait", c_bool),
        ("outputs", POINTER(Output)),
        ("gathered", POINTER(Gathered)),
        ("dims", POINTER(c_uint64)),
        ("reserved", c_uint64 * 14),
    ]


class ViewTable(Structure):
    _fields_ = [
        ("dim", c_uint64),
        ("rows", c_uint64),
        ("generation", c_uint64),
        ("version", c_uint64),
        ("sparse", c_bool),
        ("cached", c_bool),
        ("ids", c_uint64),
        ("misses", c_uint64),
        ("reserved", c_uint64 * 9),
    ]


_FUNCTIONS: dict[str, tuple[Any, list[Any]]] = {
    "hotrow_code_name": (c_char_p, [c_int]),
    "hotrow_connect": (c_int, [POINTER(Options), POINTER(c_void_p)]),
    "hotrow_close": (None, [c_void_p]),
    "hotrow_message": (c_char_p, [c_void_p]),
    "hotrow_attach": (c_int, [c_void_p, POINTER(c_char_p), c_int, POINTER(c_void_p)]),
    "hotrow_detach": (None, [c_void_p]),
    "hotrow_gather": (c_int, [c_void_p, c_void_p, c_void_p]),
    "hotrow_view_check": (c_int, [c_void_p]),
    "hotrow_view_status": (c_int, [c_void_p, POINTER(ViewTable)]),
    "hotrow_view_message": (c_char_p, []),
}


def _places() -> Iterator[str]:
    package = importlib.util.find_spec("hotrow_server")
    if package and package.origin:
        yield str(Path(package.origin).with_name("lib") / _NAME)
    if daemon := shutil.which("hotrowd"):
        yield str(Path(daemon).resolve().parent.with_name("lib") / _NAME)
    yield _NAME


@functools.cache
def load() -> Any:
    """The first that loads, and is recent enough to attach."""
    causes = []
    for place in _places():
        try:
            library = ctypes.CDLL(place)
            for name, (result, arguments) in _FUNCTIONS.items():
                function = getattr(library, name)
                function.restype, function.argtypes = result, arguments
            return library
        except (OSError, AttributeError) as error:
            causes.append(str(error))
    raise errors.NotAttachable(f"it needs libhotrow, which hotrow[server] installs ({causes[0]})")
