"""The examples, the manual's code, a stock client, and the package as pip installs it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import PROJECT, Daemon, public_data, python_blocks, run_python

import hotrow


def test_dlrm_workers_agree_with_their_own_tables(client: hotrow.Client) -> None:
    pytest.importorskip("torch", reason="PyTorch is not installed")
    small = ["--max-rows", "1000", "--batch", "16", "--batches", "4", "--seconds", "0.1", "--json"]
    prefetches = client.stats()["methods"].get("prefetch", {"count": 0})["count"]
    rates = json.loads(
        run_python(PROJECT / "examples/dlrm.py", *small, socket=client.socket).stdout
    )
    assert list(rates) == ["own", "resident", "cached"] and min(rates.values()) > 0
    assert client.stats()["methods"]["prefetch"]["count"] > prefetches
    assert client.tables() == {}


def retrieve(client: hotrow.Client, ratings: Path, *flags: str) -> list[set[int]]:
    """The items seen, recommended, newly rated, and recommended after that."""
    done = run_python(PROJECT / "examples/retrieval.py", ratings, *flags, socket=client.socket)
    found = re.search(r"seen:(.*)\nrecommended:(.*)\nafter rating (.*):(.*)", done.stdout)
    assert client.tables() == {}
    return [set(map(int, group.split())) for group in found.groups()]


def test_retrieval_finds_what_like_minds_have_seen(client: hotrow.Client, tmp_path: Path) -> None:
    lines = [f"{u}::{100 * (u % 2) + i}::5\n" for u in range(40) for i in range(8) if u or i > 2]
    lines[0] = 'user;item;rating\r\n\r\n"0"; "3";4,5\r\n'
    (tmp_path / "ratings").write_text("".join(lines))
    seen, before, _, _ = retrieve(client, tmp_path / "ratings", "--dim", "2", "-k", "3")
    assert (seen, before) == ({3, 4, 5, 6, 7}, {0, 1, 2})
    (tmp_path / "ratings").write_text('1,2,5\n3,"1,002",5\n')
    example = PROJECT / "examples/retrieval.py"
    done = run_python(example, tmp_path / "ratings", socket=client.socket, check=False)
    assert "line 2 lacks" in done.stderr


def test_retrieval_on_movietweetings(client: hotrow.Client) -> None:
    seen, before, rated, after = retrieve(client, public_data("movietweetings-100k/ratings.dat"))
    assert seen == {1074638, 1853728} and len(before) == len(after) == 10
    assert not before & seen and not after & (seen | rated)
    assert after != before and not rated & before


def test_the_protocols_client_of_twenty_lines(client: hotrow.Client) -> None:
    code = python_blocks("reference/protocol.md")[0]
    assert len(code.splitlines()) <= 20
    code = code.replace("/tmp/hotrow.sock", client.socket)
    assert run_python("-c", code, socket="").stdout == "(0.5, 2.0)\n"


def test_the_manuals_code_runs(client: hotrow.Client, daemon: Daemon) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    np.save(daemon.folder / "items.npy", np.eye(100, 8))
    names = {"model": torch.nn.Sequential(torch.nn.Embedding(9, 2))}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTROW_SOCKET", client.socket)
        for block in python_blocks("reference/python.md"):
            exec(block, names)
    assert type(names["model"][0]).__module__.startswith("hotrow")


# pynvim.attach() would first ask for Neovim's own methods.
PYNVIM_CLIENT = """
import json, sys
from pynvim.msgpack_rpc import AsyncSession, MsgpackStream, Session
from pynvim.msgpack_rpc.event_loop import EventLoop

session = Session(AsyncSession(MsgpackStream(EventLoop("socket", sys.argv[1]))))
session.request("update", {"table": "items", "ids": [1], "values": [[0.5] * 64]}, async_=True)
found = session.request("lookup", {"features": [{"table": "items", "ids": [1, 2]}]})
try:
    session.request("drop", {"table": "nothing"})
except Exception as error:
    print(json.dumps([found["outputs"][0]["data"].hex(), str(error), session.request("hello")]))
"""


def test_pynvims_client(client: hotrow.Client, items: np.ndarray) -> None:
    """In a process of its own, since it leaves sockets for the garbage collector to warn about."""
    pytest.importorskip("pynvim", reason="pynvim is not installed")
    done = run_python("-c", PYNVIM_CLIENT, client.socket, socket="")
    data, error, hello = json.loads(done.stdout)
    assert np.frombuffer(bytes.fromhex(data), np.float32).tolist() == [0.5] * 64 + items[2].tolist()
    assert "nothing" in error and hello["protocol"] == 1


def pip(command: str, *arguments: object) -> None:
    pytest.importorskip("flit_core", reason="flit_core is not installed")
    program = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*program, command, *offline, *map(str, arguments)], check=True)


def check_installed(target: Path, daemon: Daemon) -> None:
    code = (
        f"import sys; sys.path.insert(0, {str(target)!r});"
        "import hotrow; hotrow.Client().hello();"
        "assert not {'torch', 'pyarrow'} & set(sys.modules); print(hotrow.__path__[0])"
    )
    installed = Path(run_python("-c", code, socket=daemon.socket).stdout.strip())
    assert installed == target / "hotrow"
    assert (installed / "py.typed").exists() and (installed / "torch/__init__.py").exists()


def test_a_wheel_installs_and_imports_no_more_than_it_needs(daemon: Daemon, tmp_path: Path) -> None:
    pip("wheel", "--wheel-dir", tmp_path, PROJECT)
    (wheel,) = tmp_path.glob("hotrow-*-py3-none-any.whl")
    pip("install", "--target", tmp_path, wheel)
    check_installed(tmp_path, daemon)


def test_the_manuals_git_url_installs(
    daemon: Daemon, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    if not shutil.which("git"):
        pytest.skip("there is no git")
    # Under a git hook, these would lead to the caller's repository.
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    root, repository = PROJECT.parent.parent, tmp_path / "repository"
    litter = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(PROJECT, repository / PROJECT.relative_to(root), ignore=litter)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in ["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "Add"]:
        subprocess.run([*git, *command], check=True)
    manual = (root / "docs/reference/python.md").read_text()
    (url,) = re.findall(r"pip install '(git\+URL\S*)'", manual)
    pip("install", "--target", tmp_path / "target", url.replace("URL", repository.as_uri()))
    check_installed(tmp_path / "target", daemon)
