"""Every test talks to a real hotrowd: the one in $HOTROW_TEST_DAEMON, or else on the PATH."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pytest

import hotrow
from hotrow._attach import library

PROJECT = Path(__file__).parent.parent
DAEMON = Path(shutil.which(os.environ.get("HOTROW_TEST_DAEMON", "hotrowd"))).resolve()
BUILD = DAEMON.parent.parent

# The package finds libhotrow beside it.
os.environ["PATH"] = f"{DAEMON.parent}{os.pathsep}{os.environ['PATH']}"


class Daemon:
    def __init__(self, *flags: str) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="hotrow-", dir="/tmp"))  # short, for a socket
        self.socket = str(self.folder / "socket")
        self.flags = flags
        self.start()

    def start(self) -> None:
        command = [DAEMON, "--socket", self.socket, "--log-level", "error", "--gpu-memory", "2G"]
        if "--state-dir" not in self.flags:
            command += ["--state-dir", "none"]
        self.process = subprocess.Popen([*command, *self.flags], cwd=self.folder)
        with hotrow.Client(self.socket, connect_timeout=30) as client:
            client.hello()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def remove(self) -> None:
        self.kill()
        shutil.rmtree(self.folder)


@pytest.fixture(scope="module")
def daemon() -> Iterator[Daemon]:
    """One for each file, since an exported model's connection lasts as long as the process."""
    started = Daemon()
    yield started
    started.remove()


@pytest.fixture
def start_daemon() -> Iterator[Callable[..., Daemon]]:
    """For tests that stop their daemon, or give it flags."""
    started = []

    def start(*flags: str) -> Daemon:
        started.append(Daemon("--backend", "cpu", *flags))
        return started[-1]

    yield start
    for daemon in started:
        daemon.remove()


@pytest.fixture
def client(daemon: Daemon) -> Iterator[hotrow.Client]:
    with hotrow.Client(daemon.socket, timeout=60) as client:
        yield client
        for table in client.tables():
            client.drop(table)


@pytest.fixture
def items(client: hotrow.Client) -> np.ndarray:
    """The rows of the table "items": small integers, so that sums are exact in any order."""
    rows = np.random.default_rng(1).integers(-99, 99, (5000, 64)).astype(np.float32)
    client.create("items", 64, len(rows))
    client.update("items", np.arange(len(rows)), rows)
    return rows


@pytest.fixture
def process_group(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """PyTorch's, of this process alone."""
    distributed = pytest.importorskip("torch.distributed", reason="PyTorch is not installed")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.fixture
def no_library(monkeypatch: pytest.MonkeyPatch) -> None:
    """The package as it is when installed alone."""
    monkeypatch.setattr(library, "_places", lambda: ["libhotrow.so.absent"])
    monkeypatch.setattr(library, "load", library.load.__wrapped__)


@pytest.fixture(params=["cpu attached", "cpu by request", "cuda attached", "cuda by request"])
def device(request: pytest.FixtureRequest) -> Iterator[str]:
    """PyTorch's default for the test. A module that should attach fails the test if it does not."""
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    name, way = request.param.split(maxsplit=1)
    if name == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    if way == "by request":
        request.getfixturevalue("no_library")
    warnings.filterwarnings("error" if way == "attached" else "ignore", "hotrow looks rows up by")
    torch.manual_seed(0)
    with torch.device(name):
        yield name


def eventually(check: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 10
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def run_python(*arguments: object, socket: str, check: bool = True) -> subprocess.CompletedProcess:
    path = os.pathsep.join([str(PROJECT / "src"), os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path, "HOTROW_SOCKET": socket},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0 or not check, done.stderr
    return done


def python_blocks(page: str) -> list[str]:
    text = (PROJECT.parent.parent / "docs" / page).read_text()
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def public_data(name: str) -> Path:
    path = Path(os.environ.get("HOTROW_TEST_DATA", "")) / name
    if not path.exists():
        (pytest.fail if "HOTROW_REQUIRE_DATA" in os.environ else pytest.skip)(f"no data: {name}")
    return path


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    """In the form that `./run test` counts."""
    for report in terminalreporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        terminalreporter.write_line(f"{report.nodeid}: skipped: {reason}")
