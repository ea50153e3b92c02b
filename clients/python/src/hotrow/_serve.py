"""A private daemon, which lasts as long as its client."""

from __future__ import annotations

import atexit
import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from . import errors
from ._base import RETRY_SECONDS
from ._client import Client

# The pipe closes when the program has ended, even by SIGKILL, and so have its forks.
_WATCHER = 'read -r _; kill "$1"; rm -rf "$2"'


def _find_daemon() -> str:
    package = importlib.util.find_spec("hotrow_server")
    if package and package.origin:
        return str(Path(package.origin).with_name("bin") / "hotrowd")
    if program := shutil.which("hotrowd"):
        return program
    raise errors.Unavailable("there is no hotrowd: install hotrow[server], or put one on the PATH")


def _spell(flags: dict[str, object]) -> list[str]:
    words = []
    for name, given in flags.items():
        if name == "devices" and isinstance(given, list | tuple):
            given = ",".join(map(str, given))
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is not None:
                words += [f"--{name.replace('_', '-')}", str(value)]
    return words


class _Daemon:
    def __init__(self, flags: dict[str, object]) -> None:
        program = _find_daemon()
        self.owner = os.getpid()
        self.folder = Path(tempfile.mkdtemp(prefix="hotrow-"))
        defaults = {"socket": self.folder / "socket", "state_dir": "none"}
        flags = defaults | {name: value for name, value in flags.items() if value is not None}
        self.socket = os.path.abspath(str(flags["socket"]))
        self.log = self.folder / "log"
        # In sessions of their own, so that Ctrl-C interrupts the program and leaves its tables.
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [program, *_spell(flags)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.watcher = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHER, "hotrow", str(self.process.pid), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        atexit.register(self.stop)

    def _listens(self) -> bool:
        """Another daemon may have the path, if the caller named it."""
        with socket.socket(socket.AF_UNIX) as probe:
            try:
                probe.connect(self.socket)
            except OSError:  # For a path that is too long, the daemon gives the limit.
                return False
            peer = probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)  # its first field
        return peer == self.process.pid

    def await_ready(self) -> None:
        while self.process.poll() is None:
            if self._listens():
                return
            time.sleep(RETRY_SECONDS)
        lines = self.log.read_text(errors="replace").splitlines()
        cause = lines[-1] if lines else f"it ended with the status {self.process.returncode}"
        raise errors.Unavailable(f"hotrowd did not start: {cause}")

    def stop(self) -> None:
        if os.getpid() != self.owner:
            return
        atexit.unregister(self.stop)
        self.watcher.kill()
        self.watcher.communicate()
        self.process.terminate()
        self.process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


class _ServedClient(Client):
    _daemon: _Daemon | None = None  # Copies have none.

    def close(self) -> None:
        """Stops the daemon too."""
        super().close()
        daemon, self._daemon = self._daemon, None
        if daemon:
            daemon.stop()


def serve(**flags: object) -> Client:
    """Starts a private hotrowd and gives its client. It stops when that is closed, or at the exit.

    The keywords are the daemon's flags, as in `gpu_memory="8G"`. A list repeats a flag,
    except in `devices=[0, 1]`.
    Its tables end with it, unless `state_dir` names a place for them.
    """
    if flags.get("config") and not flags.get("state_dir"):
        raise ValueError('with config, give state_dir too: a folder, or "none" to keep nothing')
    daemon = _Daemon(flags)
    try:
        daemon.await_ready()
    except BaseException:
        daemon.stop()
        raise
    client = _ServedClient(daemon.socket)
    client._daemon = daemon
    return client
