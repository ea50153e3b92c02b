"""Decides whether a module reads its tables itself, and says why when it cannot."""

from __future__ import annotations

import sys
import warnings
import weakref
from collections.abc import Iterable
from types import FrameType

import torch

from .. import errors
from .._attach.library import DEVICE_HOST
from .._attach.view import View
from .._client import Client

# A request would meet these too, so they are the caller's.
_NO_REFUSAL = errors.NotFound, errors.BadRequest, errors.Disconnected, errors.TimedOut

_said: weakref.WeakKeyDictionary[Client, set[str]] = weakref.WeakKeyDictionary()


def obstacle(client: Client, tables: Iterable[str], device: torch.device) -> str | None:
    """Why a call cannot be attached, as far as that is known without the daemon."""
    if device.type not in ("cuda", "cpu"):
        return f"only modules on the CPU or on CUDA attach, not those on {device.type}"
    if client._temporaries:
        for table in tables:
            if table in client._temporaries:
                return f'table "{table}" is temporary'
    return None


def open_view(client: Client, tables: list[str], others: list[str], device: torch.device) -> View:
    """A view costs a connection and a thread, so it takes in the `others` if it can."""
    try:
        return View(client, tables + others, device.index if device.type == "cuda" else DEVICE_HOST)
    except (errors.Disconnected, errors.TimedOut):
        raise
    except errors.Error as error:
        if set(others) <= set(tables):
            if isinstance(error, _NO_REFUSAL):
                raise
            raise errors.NotAttachable(str(error)) from None
    return open_view(client, tables, [], device)


def say_once(client: Client, why: str) -> None:
    """The warning names the caller's line, and not one in this package or in PyTorch."""
    said = _said.setdefault(client, set())
    if why in said:
        return
    said.add(why)
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in ("hotrow", "torch"):
        frame, level = frame.f_back, level + 1
    message = f"hotrow looks rows up by request, and does not attach: {why}"
    warnings.warn(f"{message}. Pass attach=False to choose that", stacklevel=level)
