"""Keeps the faults of a reader's lookups in graphs, which give NaN and may not raise."""

from __future__ import annotations

import threading

import torch

from .. import errors
from .._attach.view import View


class _Own(threading.local):
    fault: errors.Error | None = None


class FaultLog:
    """Any thread."""

    def __init__(self) -> None:
        self.possible = False  # False only if there is none to take
        self._first: errors.Error | None = None
        self._own = _Own()
        self._views: set[View] = set()

    def note(self, error: errors.Error) -> None:
        fault = type(error)(f"a graph gave NaN: {error}")
        self._first = self._first or fault
        self._own.fault = self._own.fault or fault
        self.possible = True

    def watch(self, view: View) -> None:
        """Only the view learns what a GPU finds. A CUDA graph needs it kept, too."""
        self._views.add(view)
        self.possible = True

    def take(self) -> errors.Error | None:
        """The first that a graph has met since the last call."""
        for view in self._views.copy():
            if failure := view.take_failure():
                self.note(failure)
        fault, self._first = self._first, None
        if fault is self._own.fault:
            self._own.fault = None
        return fault

    def check(self) -> errors.Error | None:
        """This thread's own first, even if another thread has taken it; or else any thread's."""
        for view in self._views.copy():
            torch.cuda.current_stream(view.device).synchronize()
        own, self._own.fault = self._own.fault, None
        return own if own and own is not self._first else self.take() or own
