"""What other workers see while a model's weights are uploaded, and models that pin their tables."""

import copy
import pickle
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import eventually, run_python

import hotrow

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

import hotrow.torch as ht  # noqa: E402
from hotrow.torch import _upload, _weights  # noqa: E402

nn = torch.nn
IDS = torch.arange(40).view(40, 1)


def make_model(seed: int) -> nn.ModuleList:
    torch.manual_seed(seed)
    return nn.ModuleList([nn.Embedding(40, 4), nn.EmbeddingBag(40, 4)])


def serves(model: nn.ModuleList, seed: int) -> bool:
    pairs = zip(model, make_model(seed), strict=True)
    return all(torch.equal(ours(IDS), theirs(IDS)) for ours, theirs in pairs)


def generations(client: hotrow.Client) -> dict[str, int]:
    return {name: table["generation"] for name, table in client.tables().items()}


@pytest.fixture
def after_each_piece(monkeypatch: pytest.MonkeyPatch) -> Callable[[Callable[[], object]], None]:
    """Uploads then go in pieces of ten rows."""

    def watch(action: Callable[[], object]) -> None:
        def updates(source: nn.Module, row_type: str) -> Iterator:
            for piece in _weights.updates(source, row_type):
                yield piece
                action()

        monkeypatch.setattr(_weights, "_PIECE_VALUES", 40)
        monkeypatch.setattr(_upload, "updates", updates)

    return watch


def test_no_table_shows_before_all_are_whole(
    client: hotrow.Client, after_each_piece: Callable
) -> None:
    seen = []
    after_each_piece(lambda: seen.append(list(client.tables())))
    assert serves(ht.offload(make_model(1), client), 1)
    ht.Embedding.from_pretrained(torch.ones(20, 4), client=client, table="t")
    assert seen == [[]] * 8 + [["0", "1"]] * 2
    assert list(client.tables()) == ["0", "1", "t"]


def test_tables_of_zeros_are_replaced_whole_and_keep_their_options(
    client: hotrow.Client, after_each_piece: Callable
) -> None:
    options = {"cache_rows": 32, "policy": "lru", "fallback_id": 44}
    client.create("0", 4, 45, **options)
    client.create("1", 4, 40)
    client.update("0", [44], [[1, 2, 3, 4]])
    pinned = ht.offload(make_model(1), client, upload=False, pin=True)
    seen = []
    after_each_piece(lambda: seen.append(any(module(IDS).any() for module in pinned)))
    models = [make_model(1) for _ in range(3)]
    with ThreadPoolExecutor(3) as workers:
        list(workers.map(lambda each: ht.offload(each, client, pin=True), models))
    assert seen == [False] * 8 and all(serves(model, 1) for model in models)
    with pytest.raises(hotrow.Conflict):
        pinned[0](IDS)
    assert [table.get("options") for table in client.tables().values()] == [options, None]
    assert client.rows("0", [44]).tolist() == [[1, 2, 3, 4]]


def test_a_table_of_zeros_that_is_written_meanwhile_is_kept(
    client: hotrow.Client, after_each_piece: Callable
) -> None:
    client.create("0", 4, 40)
    after_each_piece(lambda: client.update("0", [3], [[1, 2, 3, 4]]))
    with pytest.raises(hotrow.Exists, match="other rows"):
        ht.offload(make_model(1), client)
    assert client.rows("0", [3]).tolist() == [[1, 2, 3, 4]]


def test_an_upload_that_fails_leaves_nothing(client: hotrow.Client) -> None:
    before = client.stats()["memory"]["host_bytes"]
    model = make_model(1)
    model[1].weight.data[-1] = 1e9
    with pytest.raises(hotrow.BadRequest):
        ht.offload(model, client, row_type="float16")
    assert client.tables() == {} and type(model[0]) is nn.Embedding
    eventually(lambda: client.stats()["memory"]["host_bytes"] <= before)


DYING_UPLOADER = """
import os, signal, torch, hotrow, hotrow.torch
update = hotrow.Client.update
hotrow.Client.update = lambda *args, op: (update(*args), os.kill(os.getpid(), signal.SIGKILL))
model = torch.nn.ModuleList([torch.nn.Embedding(40, 4), torch.nn.EmbeddingBag(40, 4)])
hotrow.torch.offload(model, hotrow.Client())
"""


def test_an_uploader_that_is_killed_leaves_nothing(client: hotrow.Client) -> None:
    before = client.stats()["memory"]["host_bytes"]
    done = run_python("-c", DYING_UPLOADER, socket=client.socket, check=False)
    assert done.returncode == -signal.SIGKILL
    assert client.tables() == {}
    eventually(lambda: client.stats()["memory"]["host_bytes"] <= before)
    assert serves(ht.offload(make_model(1), client), 1)


@pytest.mark.parametrize("replace", [False, True])
def test_racing_workers_upload_one_copy(
    client: hotrow.Client, after_each_piece: Callable, replace: bool
) -> None:
    if replace:
        ht.offload(make_model(2), client)
    sent = []
    after_each_piece(lambda: sent.append(1))
    models = [make_model(1) for _ in range(4)]
    with ThreadPoolExecutor(4) as workers:
        list(workers.map(lambda each: ht.offload(each, client, replace=replace, pin=True), models))
    assert len(sent) == 8
    assert all(serves(model, 1) for model in models)


@pytest.mark.parametrize("rival", [1, 2])
def test_a_worker_that_is_overtaken_compares_the_winners_table(
    client: hotrow.Client, after_each_piece: Callable, rival: int
) -> None:
    def overtake() -> None:
        if not client.tables():
            client.create("1", 4, 40)
            client.update("1", range(40), make_model(rival)[1].weight)

    after_each_piece(overtake)
    if rival == 1:
        assert serves(ht.offload(make_model(1), client, pin=True), 1)
        return
    with pytest.raises(hotrow.Exists, match="other rows"):
        ht.offload(make_model(1), client)
    assert list(client.tables()) == ["1"]


def test_a_worker_that_is_stuck_is_passed_over(
    client: hotrow.Client, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(_upload, "_LEAST_PATIENCE_SECONDS", 0.05)
    with _upload._lock(client, dict(make_model(1).named_children())):
        assert serves(ht.offload(make_model(1), client), 1)


def test_replace_switches_all_tables_together(
    client: hotrow.Client, after_each_piece: Callable
) -> None:
    following = ht.offload(make_model(1), client)
    pinned = ht.offload(make_model(1), client, pin=True)
    seen = []
    after_each_piece(lambda: seen.append(serves(following, 1) and serves(pinned, 1)))
    assert serves(ht.offload(make_model(2), client, replace=True, pin=True), 2)
    assert seen == [True] * 8 and serves(following, 2)
    for module in *pinned, pickle.loads(pickle.dumps(pinned))[0], copy.deepcopy(pinned)[1]:
        with pytest.raises(hotrow.Conflict):
            module(IDS)
    assert ht.pin(pinned) == generations(client) and serves(pinned, 2)
    ht.unpin(pinned)
    ht.offload(make_model(3), client, replace=True)
    assert serves(pinned, 3)


def test_replace_notices_the_least_change(client: hotrow.Client) -> None:
    def upload(weight: torch.Tensor, row_type: str = "int4") -> int:
        model = nn.Sequential(nn.Embedding.from_pretrained(weight))
        ht.offload(model, client, replace=True, row_type=row_type)
        return generations(client)["0"]

    weight = torch.randn(9, 4)
    assert upload(weight) == upload(weight)
    later = [upload(weight), upload(weight + 0.01), upload(weight[:8]), upload(weight[:8], "int8")]
    assert len(set(later)) == 4


def test_a_model_names_the_generations_that_it_expects(client: hotrow.Client) -> None:
    with pytest.raises(hotrow.NotFound):
        ht.offload(make_model(1), client, if_generation={"0": 1, "1": 2})
    assert client.tables() == {}
    ht.offload(make_model(1), client, prefix="next/")
    made = client.rename({"next/0": "0", "next/1": "1"})
    models = [
        ht.offload(make_model(1), client, if_generation=generations(client)),
        ht.offload(make_model(2), client, if_generation=made, upload=False),
    ]
    assert all(serves(model, 1) for model in models)
    with pytest.raises(ValueError, match='no entry for the model\'s table "1"'):
        ht.pin(models[0], {"0": made["0"]})
    with pytest.raises(TypeError, match="True"):
        ht.pin(models[0], True)

    ht.offload(make_model(2), client, replace=True)
    with pytest.raises(hotrow.Conflict, match='"0" has generation'):
        ht.offload(make_model(1), client, if_generation=made, upload=False)
    with pytest.raises(hotrow.Conflict):
        ht.pin(models[0], made)
    for model in models:
        with pytest.raises(hotrow.Conflict):
            model[0](IDS)


def test_a_pin_holds_for_a_collection_and_its_prefetches(client: hotrow.Client) -> None:
    ht.offload(make_model(1), client)
    configs = [ht.EmbeddingBagConfig(name=n, num_embeddings=40, embedding_dim=4) for n in "01"]
    tables = ht.EmbeddingBagCollection(configs, client=client)
    ht.pin(tables)
    batches = [
        ht.KeyedJaggedTensor(list(keys), torch.tensor([1, 2]), lengths=torch.tensor([1, 1]))
        for keys in ("01", "10")
    ]
    ahead = ht.prefetched(batches, tables)
    assert torch.equal(tables(next(ahead))["0"][0], make_model(1)[0].weight[1])
    ht.offload(make_model(2), client, replace=True)
    for batch in next(ahead), batches[0]:
        with pytest.raises(hotrow.Conflict):
            tables(batch)


def test_offload_refuses_what_it_would_not_use(client: hotrow.Client) -> None:
    ht.offload(make_model(1), client)
    for upload in True, False:
        for keyword in "row_typ", "temporary", "generation":
            with pytest.raises(TypeError, match=keyword):
                ht.offload(make_model(1), client, upload=upload, **{keyword: 1})
    for clash in {"upload": False}, {"if_generation": 1}:
        with pytest.raises(ValueError, match="replace"):
            ht.offload(make_model(1), client, replace=True, **clash)
