"""An exception class for each of the daemon's error codes, and three of the client's own."""


class Error(Exception):
    """Any failure of a request. A code that this client does not know is raised as this class."""

    code = "error"


class BadRequest(Error):
    code = "bad_request"


class UnknownMethod(Error):
    code = "unknown_method"


class NotFound(Error):
    code = "not_found"


class Exists(Error):
    code = "exists"


class Conflict(Error):
    code = "conflict"


class OutOfBounds(Error):
    code = "out_of_bounds"


class TooLarge(Error):
    code = "too_large"


class BadFile(Error):
    code = "bad_file"


class Denied(Error):
    code = "denied"


class Busy(Error):
    code = "busy"


class OutOfMemory(Error):
    code = "out_of_memory"


class Unavailable(Error):
    code = "unavailable"


class Internal(Error):
    code = "internal"


class NotAttachable(Error):
    """This process cannot read the tables itself. Requests still work."""

    code = "not_attachable"


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


class Disconnected(Error, ConnectionError):
    """There is no daemon, or it went away. A write that was under way may have been applied."""

    code = "disconnected"


class TimedOut(Error, TimeoutError):
    """No reply came in time. The daemon may still carry the request out."""

    code = "timed_out"


def from_reply(code: str, message: str) -> Error:
    error = _BY_CODE.get(code, Error)(message)
    error.code = code
    return error
