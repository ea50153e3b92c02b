"""Lookups inside CUDA graphs: those that a caller captures, and the compiler's."""

import contextlib
import gc
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from conftest import Daemon, python_blocks
from modules import Collection, exact, ht, moved, needs_gpu, nn, requests, same, torch

import hotrow

pytestmark = needs_gpu


@pytest.fixture(autouse=True)
def fresh_compiler(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()
    with torch.no_grad():
        yield
    ht.check()


def ids_of(*values: int) -> torch.Tensor:
    return torch.tensor(values, device="cuda")


def table(client: hotrow.Client, attach: bool | None = True, **options: object) -> nn.Module:
    """Row i is [i, i]."""
    client.create("t", 2, 9, **options)
    client.update("t", range(9), [[i, i] for i in range(9)])
    return ht.Embedding(9, 2, device="cuda", client=client, table="t", attach=attach)


def swap(client: hotrow.Client, value: float, dim: int = 2) -> None:
    client.create("next", dim, 9)
    client.update("next", range(9), [[value] * dim] * 9)
    client.rename({"next": "t"}, replace=True)


def captured(call: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """With no call beforehand, so a module attaches during the capture."""
    gc.collect()  # An older graph that was freed during the capture would make it fail.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = call()

    def replay() -> torch.Tensor:
        graph.replay()
        return output

    return replay


@pytest.mark.parametrize("options", [{"placement": "resident"}, {"cache_rows": 128}], ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_replay_gives_the_bits_of_a_request(
    client: hotrow.Client, weighted: bool, options: dict
) -> None:
    with torch.device("cuda"):
        collection = Collection(client, weighted, **options)
        batch = collection.batch(size=300)
    configs, where = collection.ours.embedding_bag_configs(), {"client": client, "prefix": "m/"}
    asked = ht.EmbeddingBagCollection(configs, weighted, "cuda", attach=False, **where)
    replay = captured(lambda: collection.ours(batch).values())
    for _ in range(3):
        batch.values().random_(500)
        batch.lengths().copy_(batch.lengths().roll(7))
        client.update("m/x", range(500), torch.randn(500, 4))
        before = requests(client)
        output = replay()
        assert requests(client) == before
        same(output, asked(batch).values())


def test_the_plain_modules_are_captured(client: hotrow.Client) -> None:
    theirs = nn.ModuleList([nn.Embedding(9, 4), nn.EmbeddingBag(9, 4, mode="sum", padding_idx=3)])
    theirs = nn.ModuleList(map(exact, theirs)).to("cuda", torch.float64)
    ids, offsets = ids_of(1, 3, 8, 2), ids_of(0, 0, 3)

    def run(modules: nn.Module) -> torch.Tensor:
        return torch.cat([modules[0](ids), modules[1](ids, offsets), modules[1](ids.view(2, 2))])

    ours = moved(theirs, client)
    replay = captured(lambda: run(ours))
    for _ in range(3):
        same(replay(), run(theirs))
        ids.random_(9)


def test_a_graph_follows_swaps_and_a_restart() -> None:
    daemon = Daemon("--state-dir", "state")
    try:
        client = hotrow.Client(daemon.socket)
        module, ids = table(client), ids_of(1, 2)
        replay = captured(lambda: module(ids))
        swap(client, 5)
        assert replay().tolist() == [[5, 5]] * 2
        daemon.kill()
        deadline = time.monotonic() + 10
        while not replay().isnan().all():
            assert time.monotonic() < deadline
        with pytest.raises(hotrow.Disconnected, match="gave NaN"):
            ht.check(module)
        daemon.start()
        client.update("t", [1], [[6, 6]])
        deadline = time.monotonic() + 10
        while (rows := replay()).isnan().all():
            assert time.monotonic() < deadline
        assert rows.tolist() == [[6, 6], [5, 5]]
        with contextlib.suppress(hotrow.Disconnected):
            ht.check(module)
        assert not replay().isnan().any()
        ht.check(module)
    finally:
        daemon.remove()


@pytest.mark.parametrize("options", [{"placement": "resident"}, {"cache_rows": 64}], ids=str)
def test_replays_see_each_write_whole(client: hotrow.Client, options: dict) -> None:
    client.create("t", 64, 256, **options)
    module = ht.Embedding(256, 64, device="cuda", client=client, table="t", attach=True)
    ids, acknowledged = torch.arange(256, device="cuda"), [0]
    replay = captured(lambda: torch.stack(module(ids).aminmax()))

    def write() -> None:
        try:
            for number in range(1, 301):
                client.update("t", range(256), torch.full((256, 64), float(number)))
                acknowledged[0] = number
        finally:
            acknowledged[0] = 300

    writer = threading.Thread(target=write)
    writer.start()
    least = 0
    while least < 300:
        least = acknowledged[0]
        lowest, highest = replay().tolist()
        assert least <= lowest == highest
    writer.join()


def test_a_fault_in_a_replay_gives_nan_and_is_raised_once(client: hotrow.Client) -> None:
    module, ids, good = table(client), ids_of(1, 2), ids_of(3)
    replay = captured(lambda: module(ids))
    for raises in lambda: ht.check(module), lambda: module(good), ht.check:
        ids[1] = 9
        replay()
        with pytest.raises(hotrow.OutOfBounds, match=r"NaN.*ids\[1\] is 9"):
            raises()
        raises()
    assert replay()[1].isnan().all()
    with pytest.raises(hotrow.OutOfBounds):
        ht.check(module)
    ids[1] = 2
    assert replay().tolist() == [[1, 1], [2, 2]]
    swap(client, 5, dim=3)
    assert replay().isnan().all()
    with pytest.raises(hotrow.Conflict, match='"t"'):
        ht.check(module)


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_what_a_replay_could_not_repeat_is_refused(client: hotrow.Client) -> None:
    asking, ids = table(client, attach=False), ids_of(1, 2)
    on_cpu = ht.Embedding(9, 2, client=client, table="t")
    for module, what in (asking, "by request"), (on_cpu, "on the CPU"):
        with pytest.raises(RuntimeError, match=f"a lookup {what} cannot be captured"):
            captured(lambda module=module: module(ids))
    module = ht.Embedding(9, 2, device="cuda", client=client, table="t")
    exported = torch.export.export(module, (ids,)).module()
    client.drop("t")
    with pytest.raises(hotrow.NotFound):
        captured(lambda: exported(ids))


@pytest.mark.parametrize("attach", [True, False], ids=["attached", "by request"])
def test_the_compilers_graphs_follow_writes_and_pins(
    client: hotrow.Client, attach: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    module, ids = table(client, attach), ids_of(1, 2)
    compiled = torch.compile(lambda ids: 2 * module(ids), fullgraph=True, mode="reduce-overhead")
    calls, run = [], module._reader.look_up_in_graph
    monkeypatch.setattr(module._reader, "look_up_in_graph", lambda *a: calls.append(1) or run(*a))
    for value in range(5):
        calls.clear()
        client.update("t", [1], [[value, value]])
        assert compiled(ids).tolist() == [[2 * value] * 2, [4, 4]]
    assert len(calls) == (0 if attach else 1), "a replay runs no Python, and a request must"

    assert compiled(ids_of(1, 9))[1].isnan().all()
    with pytest.raises(hotrow.OutOfBounds, match="is 9"):
        ht.check(module)
    ht.pin(module)
    for _ in range(3):
        assert compiled(ids).tolist() == [[8, 8], [4, 4]]
    swap(client, 5)
    with pytest.raises(hotrow.Conflict, match="generation"):
        assert compiled(ids).isnan().all()
        ht.check(module)
    ht.pin(module)
    assert compiled(ids).tolist() == [[10, 10]] * 2


def test_the_guides_code_runs(client: hotrow.Client, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOTROW_SOCKET", client.socket)
    names = {}
    for block in python_blocks("guides/deploy.md"):
        exec(block, names)
    assert names["model"][0].attached
    same(names["scores"], names["model"](names["ids"]))
