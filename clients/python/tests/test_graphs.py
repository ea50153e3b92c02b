"""Lookups inside compiled and exported graphs."""

import copy
import io
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import Daemon, run_python
from modules import ht, nn, on_either, same, torch

import hotrow

Dim = torch.export.Dim


@pytest.fixture(params=[True, False], ids=["attached", "by request"])
def attach(request: pytest.FixtureRequest) -> bool:
    return request.param


@pytest.fixture(autouse=True)
def fresh_compiler(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    torch.manual_seed(0)
    torch.compiler.reset()
    yield
    ht.check()


def whole(model: nn.Module) -> nn.Module:
    return torch.compile(model, fullgraph=True, backend="aot_eager")


def table(client: hotrow.Client, attach: bool) -> nn.Module:
    """Row i is [i, i]."""
    weight = torch.arange(9.0).repeat(2, 1).T
    return ht.Embedding.from_pretrained(weight, client=client, table="t", attach=attach)


class Model(nn.Module):
    """Every kind of module, on the table "t"."""

    def __init__(self, client: hotrow.Client, attach: bool, kinds: object = ht) -> None:
        super().__init__()
        where = {"client": client, "attach": attach}
        config = {"name": "t", "num_embeddings": 9, "embedding_dim": 2, "feature_names": ["b", "a"]}
        self.rows = table(client, attach)
        self.bags = ht.EmbeddingBag(9, 2, mode="sum", padding_idx=3, table="t", **where)
        self.pooled = ht.EmbeddingBagCollection([kinds.EmbeddingBagConfig(**config)], **where)
        self.jagged = ht.EmbeddingCollection([kinds.EmbeddingConfig(**config)], **where)
        self.batch = kinds.KeyedJaggedTensor

    def forward(self, ids: torch.Tensor, lengths: torch.Tensor) -> list[torch.Tensor]:
        batch = self.batch(["a", "b"], ids, lengths=lengths)
        starts = lengths.cumsum(0) - lengths
        return [
            self.rows(ids[None]),
            self.bags(ids, starts, ids.float()),
            self.bags(ids[None]),
            self.pooled(batch).values(),
            self.jagged(batch)["a"].values(),
        ]


def inputs(bags: int, place: str = "cpu") -> tuple[torch.Tensor, torch.Tensor]:
    lengths = torch.randint(1, 5, (2 * bags,))
    return torch.randint(9, (int(lengths.sum()),)).to(place), lengths.to(place)


def export(model: nn.Module, strict: bool, place: str) -> "torch.export.ExportedProgram":
    sizes = {0: Dim.DYNAMIC}, {0: 2 * Dim("bags", min=2)}
    return torch.export.export(model, inputs(3, place), dynamic_shapes=sizes, strict=strict)


@on_either
def test_a_model_compiles_whole_and_follows_writes(
    client: hotrow.Client, attach: bool, place: str
) -> None:
    model = Model(client, attach).to(place)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for bags in 3, 7:
        batch = inputs(bags, place)
        before = compiled(*batch)
        same(before, model(*batch))
        client.update("t", range(9), [[1, 2]] * 9, op="add")
        same(compiled(*batch), model(*batch))
        same(compiled(*batch)[0], before[0] + torch.tensor([1, 2], device=place))


def test_torchrecs_batches_compile_whole(client: hotrow.Client) -> None:
    torchrec = pytest.importorskip("torchrec", reason="TorchRec is not installed")
    model, batch = Model(client, False, torchrec), inputs(3)
    same(whole(model)(*batch), model(*batch))


@on_either
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_takes_other_sizes(
    client: hotrow.Client, attach: bool, strict: bool, place: str
) -> None:
    model = Model(client, attach).to(place)
    program = export(model, strict, place)
    assert [node.target for node in program.graph.nodes].count(torch.ops.hotrow.lookup.default) == 5
    client.update("t", range(9), torch.randint(99, (9, 2)))
    batch = inputs(8, place)
    same(program.module()(*batch), model(*batch))


def test_a_program_may_take_and_give_keyed_tensors(client: hotrow.Client) -> None:
    pooled = Model(client, False).pooled
    ids, lengths = inputs(3)
    batch = ht.KeyedJaggedTensor(["a", "b"], ids, lengths=lengths)
    saved = io.BytesIO()
    program = torch.export.export(pooled, (batch,))
    torch.export.save(program, saved)
    same(torch.export.load(saved).module()(batch).to_dict(), pooled(batch).to_dict())


RUN_SAVED = """
import sys, torch, hotrow.torch
print(torch.export.load(sys.argv[1]).module()(torch.tensor([1, 2])).tolist())
"""


def test_a_saved_program_runs_in_another_process(
    client: hotrow.Client, start_daemon: object, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    """One of the default socket uses the default of that process."""
    monkeypatch.setenv("HOTROW_SOCKET", client.socket)
    model = ht.offload(nn.Sequential(nn.Embedding(3, 1)), client)
    torch.export.save(torch.export.export(model, (torch.tensor([0, 0]),)), tmp_path / "model.pt2")
    other: Daemon = start_daemon()
    with hotrow.Client(other.socket) as there:
        there.create("0", 1, 3)
        there.update("0", [1, 2], [[5], [6]])
    done = run_python("-c", RUN_SAVED, tmp_path / "model.pt2", socket=other.socket)
    assert done.stdout == "[[5.0], [6.0]]\n"


class Constant(nn.Module):
    def __init__(self, rows: nn.Module) -> None:
        super().__init__()
        self.rows = rows
        self.register_buffer("ids", torch.tensor([1, 2]))

    def forward(self) -> tuple[torch.Tensor, ...]:
        return self.rows(self.ids), self.rows(torch.tensor([1]))


def test_constant_ids_are_not_folded_into_rows(client: hotrow.Client) -> None:
    model = Constant(table(client, False)).eval()
    quickly = {"cpp.simdlen": 0, "cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
    with torch.no_grad(), torch._inductor.config.patch(quickly | {"freezing": True}):
        graphs = [torch.compile(model, fullgraph=True), torch.export.export(model, ()).module()]
        for value in 5.0, 6.0:
            client.update("t", [1], [[value, value]])
            for graph in graphs:
                assert [rows[0, 0] for rows in graph()] == [value, value]


@on_either
def test_a_bad_id_gives_nan_and_is_raised_once(
    client: hotrow.Client, attach: bool, place: str
) -> None:
    model, bystander = table(client, attach).to(place), table(client, attach).to(place)
    good, bad = torch.tensor([[1, 2], [1, 9]], device=place)
    compiled, exported = whole(model), torch.export.export(model, (good,)).module()
    for graph, raises in [
        (compiled, lambda: ht.check(compiled)),
        (compiled, lambda: model(good)),
        (compiled, ht.check),
        (exported, lambda: ht.check(exported)),
        (exported, lambda: ht.check(model)),
    ]:
        assert graph(bad)[1].isnan().all()
        assert graph(good).tolist() == bystander(good).tolist() == [[1, 1], [2, 2]]
        with pytest.raises(hotrow.OutOfBounds, match=r"NaN.*ids\[1\] is 9"):
            raises()
        raises()


def test_a_thread_is_told_of_its_nan_though_another_checks_first(client: hotrow.Client) -> None:
    exported = torch.export.export(table(client, True), (torch.tensor([1]),)).module()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(exported, torch.tensor([9])).result().isnan().all()
        for check in ht.check, lambda graph: other.submit(ht.check, graph).result():
            with pytest.raises(hotrow.OutOfBounds, match="is 9"):
                check(exported)
            check(exported)


def test_pins_hold_in_graphs_and_need_no_recompiling(client: hotrow.Client, attach: bool) -> None:
    model, ids = table(client, attach), torch.tensor([1])
    counter = pytest.importorskip("torch._dynamo.testing").CompileCounterWithBackend("eager")
    compiled = torch.compile(model, fullgraph=True, backend=counter)
    ht.pin(model)
    exported = torch.export.export(model, (ids,), strict=True).module()
    same(exported(ids), compiled(ids))
    client.create("next", 2, 9)
    client.rename({"next": "t"}, replace=True)
    with pytest.raises(hotrow.Conflict, match="generation"):
        compiled(ids)
    assert exported(ids).isnan().all()
    with pytest.raises(hotrow.Conflict, match="generation"):
        ht.check(exported)
    ht.pin(model)
    assert compiled(ids).tolist() == [[0, 0]] and counter.frame_count == 1


def test_a_compiled_module_keeps_its_own_client(client: hotrow.Client) -> None:
    shared = table(hotrow.Client(client.socket), False)
    client.create("t", 2, 9, temporary=True)
    own = ht.Embedding(9, 2, client=client, table="t", attach=False)
    ids = torch.tensor([4])
    assert [whole(each)(ids)[0, 0] for each in (shared, own, copy.deepcopy(shared))] == [4, 0, 4]
    client.drop("t")


@on_either
def test_the_operator_keeps_pytorchs_rules(client: hotrow.Client, attach: bool, place: str) -> None:
    model = table(client, attach).to(place, torch.float16)
    arguments = (
        torch.arange(8, device=place)[::2],
        None,
        None,
        None,
        None,
        0,
        model._like,
        model._reader.local_text,
    )
    for operator in torch.ops.hotrow.lookup.default, torch.ops.hotrow.lookup.uncaptured:
        torch.library.opcheck(operator, arguments)


def test_what_records_calls_never_keeps_rows(
    client: hotrow.Client, attach: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    model, ids = table(client, attach), torch.tensor([1])
    recorded = torch.fx.experimental.proxy_tensor.make_fx(model)(ids)
    assert recorded(ids + 1).tolist() == [[2, 2]]
    with pytest.raises(RuntimeError, match="cannot be traced"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.trace(model, (ids,))
    for name in "is_initialized", "is_current_stream_capturing":
        monkeypatch.setattr(torch.cuda, name, lambda: True)
    for call in model, recorded:
        with pytest.raises(RuntimeError, match="cannot be captured in a CUDA graph"):
            call(ids)
