"""A worker of the cases model/*, which hotrow-perf starts with a socket as standard input.

A request is a line of JSON with the name of a method of `Worker`, and its keyword arguments. Where
a way of looking up cannot be had, the reason stands in the place of its result.
"""

import json
import os
import socket
import traceback
from pathlib import Path
from typing import Any

from method import Absent

try:
    from serving_worker import Worker

    missing = None
except ModuleNotFoundError as error:
    missing = f"{error.name} is not installed"


def open_worker(rank: int, socket: str, configuration: str) -> Any:
    if missing:
        raise Absent(missing)
    # The package finds libhotrow beside the daemon, which is beside this folder.
    os.environ["PATH"] = f"{Path(__file__).parent.parent}{os.pathsep}{os.environ['PATH']}"
    return Worker(rank, socket, configuration)


def main() -> None:
    worker = None
    with socket.socket(fileno=0) as channel, channel.makefile("r") as requests:
        for line in requests:
            method, arguments = json.loads(line)
            result: object = None
            try:
                if method == "open":
                    worker = open_worker(**arguments)
                else:
                    result = getattr(worker, method)(**arguments)
            except Absent as error:
                result = str(error)
            except Exception as error:  # noqa: BLE001 - the case reports it
                place = traceback.extract_tb(error.__traceback__)[-1]
                result = {"failed": f"{Path(place.filename).name}:{place.lineno}: {error!r}"}
            channel.sendall(json.dumps(result).encode() + b"\n")


if __name__ == "__main__":
    main()
    os._exit(0)  # Freeing its tables in good order would take seconds.
