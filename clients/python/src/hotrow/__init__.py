"""The client of hotrowd, a GPU embedding cache with exact top-k. `hotrow.torch` has the modules."""

from ._async_client import AsyncClient
from ._attach.attached import Attached
from ._buffers import Buffer, BufferTensor, bfloat16
from ._client import Client
from ._serve import serve
from ._types import (
    Feature,
    IdLists,
    Jagged,
    Labels,
    Lookup,
    NewTable,
    Page,
    Records,
    Selection,
    Ticket,
    TopK,
    Version,
)
from .errors import (
    BadFile,
    BadRequest,
    Busy,
    Conflict,
    Denied,
    Disconnected,
    Error,
    Exists,
    Internal,
    NotAttachable,
    NotFound,
    OutOfBounds,
    OutOfMemory,
    TimedOut,
    TooLarge,
    Unavailable,
    UnknownMethod,
)

__version__ = "0.2.0"

__all__ = [
    "AsyncClient",
    "Attached",
    "BadFile",
    "BadRequest",
    "Buffer",
    "BufferTensor",
    "Busy",
    "Client",
    "Conflict",
    "Denied",
    "Disconnected",
    "Error",
    "Exists",
    "Feature",
    "IdLists",
    "Internal",
    "Jagged",
    "Labels",
    "Lookup",
    "NewTable",
    "NotAttachable",
    "NotFound",
    "OutOfBounds",
    "OutOfMemory",
    "Page",
    "Records",
    "Selection",
    "Ticket",
    "TimedOut",
    "TooLarge",
    "TopK",
    "Unavailable",
    "UnknownMethod",
    "Version",
    "bfloat16",
    "serve",
]
