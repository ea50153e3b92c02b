"""Remote tables, and the manual's recipe for a trainer, against a server on loopback."""

import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from conftest import Daemon, eventually, python_blocks

import hotrow

redis = pytest.importorskip("redis", reason="redis-py is not installed")


@pytest.fixture
def port(tmp_path: Path) -> Iterator[int]:
    program = shutil.which(os.environ.get("HOTROW_TEST_REDIS_SERVER", "redis-server"))
    if not program:
        pytest.skip("there is no redis-server")
    with socket.socket() as reservation:
        reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reservation.bind(("127.0.0.1", 0))
        number = reservation.getsockname()[1]
        command = [program, "--bind", "127.0.0.1", "--port", str(number), "--save", ""]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
            yield number
            server.kill()


@pytest.fixture
def flags(port: int) -> list[str]:
    flags = ["--remote", f"redis://127.0.0.1:{port}", "--remote-timeout-ms", "20000"]
    check = [os.environ.get("HOTROW_TEST_DAEMON", "hotrowd"), "--check", *flags]
    if "hiredis" in subprocess.run(check, capture_output=True, text=True).stderr:
        pytest.skip("the build has no hiredis")
    return flags


def test_a_trainers_write_reaches_the_fleet(
    start_daemon: Callable[..., Daemon], port: int, flags: list[str]
) -> None:
    names = {}
    exec(python_blocks("guides/remote.md")[0], names)
    with (
        hotrow.Client(start_daemon(*flags).socket) as whole,
        hotrow.Client(start_daemon(*flags).socket) as bounded,
    ):
        made = whole.create("items", 2, keys="sparse", row_type="float16", remote=True)
        joined = bounded.create("items", remote=True, host_rows=1)
        assert (joined.generation, joined.dim) == (made.generation, 2)
        with redis.Redis("127.0.0.1", port) as store:
            names["write_rows"](store, "items", [-7, 2**40], [[0.5, 1], [2, 3]])
        for client in whole, bounded:
            eventually(lambda c=client: c.stats()["tables"]["items"]["remote_applied"] == 1)
            assert client.rows("items", [2**40, 5, -7]).tolist() == [[2, 3], [0, 0], [0.5, 1]]


def test_offload_joins_the_fleets_table_and_never_overwrites_it(
    start_daemon: Callable[..., Daemon], flags: list[str]
) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    from hotrow.torch import offload

    def served(client: hotrow.Client, rows: list[list[float]], **options: object) -> list:
        model = torch.nn.Sequential(torch.nn.Embedding.from_pretrained(torch.tensor(rows)))
        return offload(model, client, remote=True, **options)(torch.arange(2)).tolist()

    ours, other = [[0.5, 1], [2, 3]], [[0.5, 1], [4, 5]]
    with (
        hotrow.Client(start_daemon(*flags).socket) as first,
        hotrow.Client(start_daemon(*flags).socket) as second,
    ):
        with pytest.raises(hotrow.NotFound):
            served(first, ours, upload=False)
        assert served(first, ours) == ours
        with pytest.raises(hotrow.Exists, match="other rows"):
            served(second, other)
        second.drop("0")
        assert served(second, other, upload=False, host_rows=1) == ours
        assert served(second, ours) == ours
        second.update("0", [1], [[0, 0]])
        with pytest.raises(hotrow.Exists, match="other rows"):
            served(second, ours)
        assert second.rows("0", [1]).tolist() == [[0, 0]]

        assert served(second, other, replace=True, host_rows=1) == other
        eventually(lambda: first.rows("0", [0, 1]).tolist() == other)


def test_the_fleet_sees_an_upload_only_whole(
    start_daemon: Callable[..., Daemon], flags: list[str], monkeypatch: pytest.MonkeyPatch
) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    from hotrow.torch import _upload, offload

    def model() -> object:
        return torch.nn.ModuleList(torch.nn.Embedding.from_pretrained(w) for w in weights)

    def overtaken(source: object, row_type: str) -> Iterator:
        yield from updates(source, row_type)
        monkeypatch.undo()
        with pytest.raises(hotrow.NotFound):
            second.create("0", remote=True)
        offload(model(), second, remote=True)

    weights, updates = torch.randn(2, 9, 4), _upload.updates
    monkeypatch.setattr(_upload, "updates", overtaken)
    with (
        hotrow.Client(start_daemon(*flags).socket) as first,
        hotrow.Client(start_daemon(*flags).socket) as second,
    ):
        ours = offload(model(), first, remote=True, pin=True)
        for table, weight in enumerate(weights):
            assert torch.equal(ours[table](torch.arange(9)), weight)
            described = [client.tables()[str(table)] for client in (first, second)]
            assert described[0]["remote"]
            assert described[0]["generation"] == described[1]["generation"]


@pytest.mark.parametrize(("replace", "zeros"), [(False, False), (False, True), (True, True)])
def test_every_host_may_offload_at_once(
    start_daemon: Callable[..., Daemon],
    flags: list[str],
    monkeypatch: pytest.MonkeyPatch,
    replace: bool,
    zeros: bool,
) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    from hotrow.torch import offload

    def rename_together(client: hotrow.Client, *names: Any, **options: Any) -> object:
        together.wait(60)
        return rename(client, *names, **options)

    def serve(daemon: Daemon) -> bool:
        model = torch.nn.Sequential(torch.nn.Embedding.from_pretrained(weight))
        with hotrow.Client(daemon.socket) as client:
            offload(model, client, remote=True, replace=replace)
            return bool(torch.equal(model(torch.arange(len(weight))), weight))

    weight, daemons = torch.randn(50_000, 4), [start_daemon(*flags) for _ in range(3)]
    together, rename = threading.Barrier(len(daemons)), hotrow.Client.rename
    if zeros:
        with hotrow.Client(daemons[0].socket) as client:
            client.create("0", 4, len(weight), remote=True)
    monkeypatch.setattr(hotrow.Client, "rename", rename_together)
    with ThreadPoolExecutor(len(daemons)) as hosts:
        assert all(hosts.map(serve, daemons))


def test_an_upload_that_does_not_fit_names_the_way_on(
    start_daemon: Callable[..., Daemon], flags: list[str]
) -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    from hotrow.torch import offload

    huge = torch.nn.Embedding.from_pretrained(torch.zeros(1, 4096).expand(10**9, -1))
    with (
        hotrow.Client(start_daemon(*flags).socket) as client,
        pytest.raises(hotrow.OutOfMemory, match=r"hotrow publish.*upload=False"),
    ):
        offload(torch.nn.Sequential(huge), client, remote=True, host_rows=10)


def test_string_keys_are_refused_and_a_whole_copy_can_be_browsed(start_daemon, flags):
    daemon = start_daemon(*flags)
    (daemon.folder / "words.txt").write_text("king 1 2\nqueen 3 4\n")
    with hotrow.Client(daemon.socket) as client:
        for temporary in False, True:
            with pytest.raises(hotrow.BadRequest, match="cannot have string keys"):
                client.create("words", 2, keys="string", remote=True, temporary=temporary)
            with pytest.raises(hotrow.BadRequest, match="cannot have string keys"):
                client.load("words", "words.txt", keys="string", remote=True, temporary=temporary)
        client.create("whole", 1, keys="sparse", remote=True)
        client.update("whole", [7], [[1]])
        assert client.scan("whole").ids.tolist() == [7]
        assert client.get("whole", [7, 8]).found == [True, False]
        client.create("part", 1, 9, remote=True, host_rows=1)
        for request, words in (
            (lambda: client.scan("part"), "has host_rows"),
            (lambda: client.get("part", [7]), "has host_rows"),
            (lambda: client.rows("part", ["7"]), "must be a number"),
            (lambda: client.prefetch(hotrow.Feature("part", ["7"])), "must be a number"),
            (lambda: client.update("part", ["7"], [[1]], op="add"), "must be a number"),
            (lambda: client.topk("part", 1, [1], candidates=["7"]), "must be a number"),
        ):
            with pytest.raises(hotrow.BadRequest, match=words):
                request()


def test_codes_reach_the_fleet_as_they_are(
    start_daemon: Callable[..., Daemon], flags: list[str]
) -> None:
    with (
        hotrow.Client(start_daemon(*flags).socket) as writer,
        hotrow.Client(start_daemon(*flags).socket) as reader,
    ):
        writer.create("items", 3, keys="sparse", row_type="int4", remote=True)
        writer.update("items", [7], [[1, 2, 8, 0.5, -1]], op="codes")
        reader.create("items", remote=True, host_rows=1)
        assert reader.rows("items", [7]).tolist() == [[-0.5, 0, 3]]
