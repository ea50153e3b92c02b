import copy
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import hotrow


@pytest.fixture(autouse=True)
def daemon_on_the_path(monkeypatch):
    if program := os.environ.get("HOTROW_TEST_DAEMON"):
        monkeypatch.setenv("PATH", str(Path(program).parent), prepend=os.pathsep)


def is_served(socket):
    try:
        with hotrow.Client(socket, connect_timeout=0) as client:
            return bool(client.hello())
    except hotrow.Disconnected:
        return False


def test_it_serves_until_it_is_closed_and_leaves_nothing(tmp_path):
    np.save(tmp_path / "a.npy", np.eye(2, dtype=np.float32))
    tables = [f"{name}={tmp_path}/a.npy" for name in "ab"]
    with hotrow.serve(backend="cpu", table=tables, data_root=tmp_path, threads=None) as client:
        assert client.rows("b", [1]).tolist() == [[0, 1]]
        assert sorted(client.tables()) == ["a", "b"]
        assert Path(client.socket).parent.stat().st_mode & 0o077 == 0
    assert not Path(client.socket).parent.exists()
    client.close()


def test_a_state_directory_keeps_its_tables(tmp_path):
    with hotrow.serve(backend="cpu", state_dir=tmp_path / "state") as client:
        client.create("t", dim=1, rows=2)
        client.update("t", [1], [[7.0]])
    with hotrow.serve(backend="cpu", state_dir=tmp_path / "state") as client:
        assert client.rows("t", [1]).tolist() == [[7]]
    with pytest.raises(ValueError, match="state_dir"):
        hotrow.serve(config="hotrow.conf")


def test_copies_and_forks_use_it_but_do_not_stop_it():
    with hotrow.serve(backend="cpu") as client:
        for other in copy.deepcopy(client), pickle.loads(pickle.dumps(client)):
            with other:
                assert other.hello()
        if (child := os.fork()) == 0:
            client.close()
            os._exit(0)
        os.waitpid(child, 0)
        assert is_served(client.socket)


def test_a_failed_start_gives_the_cause(daemon):
    with pytest.raises(hotrow.Unavailable, match="--no-such-flag"):
        hotrow.serve(no_such_flag=1)
    with pytest.raises(hotrow.Unavailable, match="did not start"):
        hotrow.serve(backend="cpu", socket=daemon.socket)
    assert is_served(daemon.socket)
    with pytest.raises(hotrow.Unavailable, match="did not start.*107"):
        hotrow.serve(backend="cpu", socket=daemon.folder / ("s" * 108))


def test_without_a_daemon_it_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(hotrow.Unavailable, match=r"hotrow\[server\]"):
        hotrow.serve()


@pytest.mark.parametrize("killed", [False, True])
def test_it_ends_with_a_program_that_never_closes_it(killed):
    program = "import hotrow; print(hotrow.serve(backend='cpu').socket, flush=True); input()"
    environment = os.environ | {"PYTHONPATH": str(Path(hotrow.__file__).parent.parent)}
    with subprocess.Popen(
        [sys.executable, "-c", program],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=environment,
        text=True,
    ) as process:
        socket = Path(process.stdout.readline().strip())
        assert is_served(socket)
        daemons = ["pgrep", "-f", f"hotrowd --socket {socket}"]
        assert subprocess.run(daemons, capture_output=True, check=False).stdout
        if killed:
            process.send_signal(signal.SIGKILL)
        else:
            process.communicate("\n")
    deadline = time.monotonic() + 30
    while socket.parent.exists() or subprocess.run(daemons, check=False).returncode == 0:
        assert time.monotonic() < deadline
        time.sleep(0.02)
