"""What the two clients share: where the daemon is, and when a request may be sent again."""

import copy
import os
import socket
import time
from typing import Any

from . import errors
from ._session import Call, Session, Steps
from ._temporary import Temporaries

RETRY_SECONDS = 0.02
ATTEMPTS = 3  # The second may reach a daemon that is still dying.

# The rest may have been carried out when the connection was lost, which only a position makes safe.
_REPEATABLE = frozenset(
    (
        "hello",
        "tables",
        "stats",
        "labels",
        "get",
        "scan",
        "lookup",
        "prefetch",
        "topk",
        "select",
        "alloc",
    )
)


class Repeatable(errors.Disconnected):
    """The connection was lost, but no harm comes of sending the request again."""


def default_socket() -> str:
    return os.environ.get("HOTROW_SOCKET") or "/run/hotrow/hotrow.sock"


def resume(steps: Steps[Any], call: Call) -> Call:
    """Hands a call's outcome to its method, and gives the method's next call."""
    if not call.error:
        return steps.send(call.result)
    # To the daemon, a request that was cut off is a bad one.
    unsent = not call.sent and isinstance(call.error, errors.Disconnected | errors.BadRequest)
    harmless = call.method in _REPEATABLE or call.arguments.get("position") is not None
    if unsent or (isinstance(call.error, errors.Disconnected) and harmless):
        return steps.throw(Repeatable(str(call.error)))
    return steps.throw(copy.copy(call.error))  # Its traceback would keep the call in a cycle.


class BaseClient:
    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        timeout: float | None = None,
        connect_timeout: float = 2.0,
    ) -> None:
        """Connects at the first request, and again whenever the connection is lost.

        socket: by default $HOTROW_SOCKET, or /run/hotrow/hotrow.sock.
        timeout: the seconds that a request may take; by default there is no limit.
        connect_timeout: the seconds to wait for a daemon that is not there yet.
        """
        self.socket = os.fspath(socket or default_socket())
        self.timeout = timeout
        self.connect_timeout = connect_timeout
        self._forget()

    def _forget(self) -> None:
        """Starts again with no connection."""
        self._temporaries = Temporaries()

    def _needs_shared(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether a long request concerns a temporary table, which no other connection sees."""
        table = args[0] if args else kwargs.get("table", kwargs.get("prefix"))
        known = self._temporaries
        return bool(kwargs.get("temporary") or str(table) in known or known.under(table))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.socket!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._forget()

    def _try_connect(self, deadline: float) -> Session | None:
        """None if it is worth trying again."""
        attempt = socket.socket(socket.AF_UNIX)
        try:
            attempt.setblocking(False)
            attempt.connect(self.socket)
        except OSError as error:
            attempt.close()
            passing = FileNotFoundError | ConnectionRefusedError | BlockingIOError
            if isinstance(error, passing) and time.monotonic() < deadline:
                return None
            raise errors.Disconnected(
                f"cannot reach hotrowd at {self.socket}: {error.strerror or error}"
            ) from None
        return Session(attempt, self._temporaries)

    def _timed_out(self, call: Call) -> errors.TimedOut:
        return errors.TimedOut(f"no reply to {call.method} within {self.timeout} s")
