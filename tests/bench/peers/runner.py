"""Times peers for hotrow-perf, which starts this with a socket as standard input.

A request is a line of JSON that names a function of a module in this folder, and its keyword
arguments. The function returns a method.Call. The reply has its times, or says why it is absent.
"""

import contextlib
import gc
import importlib
import json
import socket
import sys
from typing import Any

from method import Absent, Method, measure


def answer(request: dict[str, Any]) -> dict[str, object]:
    module, function = request["function"].split(".")
    try:
        call = getattr(importlib.import_module(module), function)(**request["arguments"])
        return measure(call, Method(**request["method"]))
    except ModuleNotFoundError as error:
        return {"absent": f"{error.name} is not installed"}
    except Absent as error:
        return {"absent": str(error)}
    except Exception as error:  # noqa: BLE001 - one broken peer must not take the others with it
        return {"absent": f"{type(error).__name__}: {error}".splitlines()[0]}


def release_memory() -> None:
    gc.collect()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


def main() -> None:
    # Imported while the first case sets up. The GPU is left alone until a peer needs it.
    for library in ("numpy", "torch"):
        with contextlib.suppress(Exception):
            importlib.import_module(library)
    with socket.socket(fileno=0) as channel, channel.makefile("r") as requests:
        for line in requests:
            reply = answer(json.loads(line))
            release_memory()
            channel.sendall(json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    main()
