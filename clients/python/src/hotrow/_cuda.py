"""Maps the daemon's GPU buffers, through the little of the CUDA driver's stable ABI that needs."""

import contextlib
import ctypes
import functools
import os
import uuid
import weakref
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from .errors import Unavailable

_HANDLE_POSIX_DESCRIPTOR = 1
_ACCESS_READ_WRITE = 3


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Unavailable(f"cannot load the CUDA driver: {error}") from None


def _call(function: str, *arguments: object) -> None:
    if code := getattr(_driver(), function)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(code, byref(text))
        raise Unavailable(f"{function} failed: {(text.value or b'an unknown error').decode()}")


@contextlib.contextmanager
def _current(context: c_void_p) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        _driver().cuCtxPopCurrent_v2(byref(c_void_p()))


def _unmap(pid: int, device: c_int, context: c_void_p, address: c_uint64, size: c_size_t) -> None:
    if os.getpid() != pid:
        return
    with contextlib.suppress(Unavailable), _current(context):
        _driver().cuCtxSynchronize()  # A kernel may still be reading it.
        _driver().cuMemUnmap(address, size)
        _driver().cuMemAddressFree(address, size)
    _driver().cuDevicePrimaryCtxRelease_v2(device)


def device_uuid(ordinal: int) -> str:
    """Of one of this process's GPUs, as `hello` gives it."""
    device, found = c_int(), ctypes.create_string_buffer(16)
    _call("cuInit", 0)
    _call("cuDeviceGet", byref(device), ordinal)
    _call("cuDeviceGetUuid_v2", found, device)
    return f"GPU-{uuid.UUID(bytes=found.raw)}"


class Mapping:
    """The memory behind a descriptor, mapped for as long as this object lives."""

    def __init__(self, descriptor: int, size: int) -> None:
        handle = c_uint64()
        _call("cuInit", 0)
        _call(
            "cuMemImportFromShareableHandle",
            byref(handle),
            c_void_p(descriptor),
            _HANDLE_POSIX_DESCRIPTOR,
        )
        try:
            self.address = self._map(handle, c_size_t(size))
        finally:
            _driver().cuMemRelease(handle)  # The mapping keeps the memory.

    def _map(self, handle: c_uint64, size: c_size_t) -> int:
        properties = (c_int * 8)()
        device, context, address = c_int(), c_void_p(), c_uint64()
        _call("cuMemGetAllocationPropertiesFromHandle", properties, handle)
        location_type, self.ordinal = properties[2:4]
        _call("cuDeviceGet", byref(device), self.ordinal)
        _call("cuDevicePrimaryCtxRetain", byref(context), device)
        weakref.finalize(self, _unmap, os.getpid(), device, context, address, size).atexit = False
        access = (c_int * 3)(location_type, self.ordinal, _ACCESS_READ_WRITE)
        zero = c_uint64(0)
        with _current(context):
            _call("cuMemAddressReserve", byref(address), size, zero, zero, zero)
            _call("cuMemMap", address, size, zero, handle, zero)
            _call("cuMemSetAccess", address, size, access, c_size_t(1))
        return address.value
