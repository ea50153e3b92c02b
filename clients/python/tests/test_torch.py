"""hotrow.torch against PyTorch's own modules, on the CPU and on a GPU."""

import copy
import inspect
import pickle
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Daemon, eventually

import hotrow
from hotrow.__main__ import main

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

import hotrow.torch as ht  # noqa: E402

nn = torch.nn
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")


pytestmark = pytest.mark.filterwarnings("ignore:hotrow looks rows up by request")
by_request = pytest.mark.usefixtures("no_library")


@pytest.fixture(params=["attached", "cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request: pytest.FixtureRequest) -> Iterator[str]:
    torch.manual_seed(0)
    if request.param == "cpu":
        request.getfixturevalue("no_library")
    with torch.device(name := "cuda" if request.param == "cuda" else "cpu"):
        yield name


def moved(module: nn.Module, client: hotrow.Client, **options: object) -> nn.Module:
    return ht.offload(nn.Sequential(copy.deepcopy(module)), client, **options)[0]


def exact(module: nn.Module) -> nn.Module:
    """Small integers, whose sums are the same in any order and any type."""
    module.requires_grad_(False).weight.copy_(torch.randint(-9, 9, module.weight.shape))
    return module


def same(ours: torch.Tensor, theirs: torch.Tensor) -> None:
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64])
def test_embedding(client: hotrow.Client, device: str, dtype: torch.dtype) -> None:
    theirs = nn.Embedding(100, 7, padding_idx=3).to(dtype)
    ours = moved(theirs, client)
    for shape in [(), (0,), (5,), (4, 3), (2, 0, 3), (40000,)]:
        ids = torch.randint(100, shape)
        torch.testing.assert_close(ours(ids), theirs(ids), rtol=1e-7, atol=0)
    ids = torch.arange(12, dtype=torch.int32).view(3, 4).T
    same(ours(input=ids).float(), theirs(ids).float())
    assert (client.stats()["memory"]["gpu_buffer_bytes"] > 0) >= (device == "cuda")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding", [None, -8])
@pytest.mark.parametrize("last", [False, True])
def test_bag(
    client: hotrow.Client,
    device: str,
    dtype: torch.dtype,
    mode: str,
    padding: int | None,
    last: bool,
) -> None:
    theirs = nn.EmbeddingBag(10, 8, mode=mode, padding_idx=padding, include_last_offset=last)
    ours = moved(exact(theirs).to(dtype), client)
    ids = torch.tensor([1, 2, 9, 2, 2, 0, 4, 4, 7])
    offsets = torch.tensor([0, 0, 3, 5, 5, 8, 9, 9])
    calls = [(ids, offsets), (ids.int(), offsets.int()), (ids.view(3, 3),)]
    if not last:
        calls.append((ids, offsets[:4]))
    if mode == "sum":
        calls.append((ids, offsets, torch.randint(-3, 3, (9,)).to(dtype)))
    for call in calls:
        (torch.testing.assert_close if mode == "mean" else same)(ours(*call), theirs(*call))


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
@pytest.mark.parametrize("method", ["__init__", "from_pretrained", "forward"])
def test_the_arguments_are_pytorchs(kind: str, method: str) -> None:
    def arguments(package: object) -> list[tuple]:
        signature = inspect.signature(getattr(getattr(package, kind), method))
        return [(each.name, each.kind, each.default) for each in signature.parameters.values()]

    required = inspect.Parameter.empty
    defaults = {"client": required, "table": required, "attach": None, "bounds": "error"}
    added = [(name, inspect.Parameter.KEYWORD_ONLY, value) for name, value in defaults.items()]
    assert arguments(ht) == arguments(nn) + ([] if method == "forward" else added)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_weight_becomes_the_table(client: hotrow.Client, device: str, dtype: torch.dtype) -> None:
    weight = torch.randint(-9, 9, (4, 10)).to(dtype).T
    ids, offsets = torch.tensor([1, 2, 9, 2, 0]), torch.tensor([0, 3, 3, 5])
    rows = 10, 4, -8, None, 2.0, False, False, weight, True, "meta", torch.float64
    bags = 10, 4, None, 2.0, False, "sum", False, weight, True, -8, "meta", torch.float64
    same(ht.Embedding(*rows, client=client, table="t")(ids), nn.Embedding(*rows)(ids))
    ours = ht.EmbeddingBag(*bags, client=client, table="t")
    same(ours(ids, offsets), nn.EmbeddingBag(*bags)(ids, offsets))
    assert f"torch.{client.tables()['t']['row_type']}" == str(dtype)
    assert not ours.state_dict()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("Embedding", {}),
        ("Embedding", {"freeze": False, "padding_idx": 2, "sparse": True}),
        ("Embedding", {"max_norm": 0.5, "norm_type": 1.0, "scale_grad_by_freq": True}),
        ("EmbeddingBag", {}),
        ("EmbeddingBag", {"freeze": False, "mode": "max", "padding_idx": 2}),
        ("EmbeddingBag", {"max_norm": 0.5, "norm_type": 1.0, "include_last_offset": True}),
    ],
)
def test_from_pretrained(
    client: hotrow.Client, device: str, kind: str, options: dict[str, object]
) -> None:
    weight = nn.Parameter(torch.randn(10, 4))
    before = weight.detach().clone()
    ours = getattr(ht, kind).from_pretrained(weight, **options, client=client, table="t")
    same(weight, before)
    theirs = getattr(nn, kind).from_pretrained(before, **options)
    call = [torch.tensor([1, 2, 9, 2, 0]), torch.tensor([0, 3, 5])]
    call = call[:1] if kind == "Embedding" else call
    torch.testing.assert_close(ours(*call), theirs(*call))
    assert ours.padding_idx == theirs.padding_idx and not ours(*call).requires_grad


def test_a_weight_fills_an_empty_table_and_overwrites_none(
    client: hotrow.Client, device: str
) -> None:
    def served(weight: torch.Tensor) -> torch.Tensor:
        return ht.Embedding.from_pretrained(weight, client=client, table="t")(torch.arange(10))

    weight = torch.randn(10, 4)
    with pytest.raises(hotrow.NotFound):
        served(weight.to("meta"))
    client.create("t", 4, 10, row_type="float16")
    for _ in range(2):
        same(served(weight), weight.half().float())
    same(served(weight.to("meta")), weight.half().float().cpu())
    with pytest.raises(hotrow.Exists, match="other rows"):
        served(weight + 1)
    with pytest.raises(hotrow.Conflict, match="10 x 4"):
        served(weight[:, :3])
    same(served(weight), weight.half().float())


def test_a_float8_weight_is_served(client: hotrow.Client, device: str) -> None:
    weight = torch.randn(10, 4).to(torch.float8_e4m3fn)
    for _ in range(2):
        rows = ht.Embedding.from_pretrained(weight, client=client, table="t")(torch.arange(10))
        assert rows.dtype == weight.dtype
        same(rows.float(), weight.float())


def test_a_module_made_on_the_meta_device_gives_values(client: hotrow.Client, device: str) -> None:
    client.create("t", 2, 3)
    client.update("t", [1], [[5, 6]])
    with torch.device("meta"):
        implied = ht.Embedding(3, 2, client=client, table="t")
    for ours in implied, ht.Embedding(3, 2, device="meta", client=client, table="t"):
        assert ours(torch.tensor([1])).tolist() == [[5, 6]]
        same(ours.to(device)(torch.tensor([1])), torch.tensor([[5.0, 6.0]]))


def test_offload_does_not_drop_a_max_norm(client: hotrow.Client) -> None:
    client.create("0", 4, 10)
    for place, upload in ("cpu", False), ("meta", True):
        with pytest.raises(ValueError, match="0 has a max_norm"):
            moved(nn.Embedding(10, 4, max_norm=1.0, device=place), client, upload=upload)


def test_wrong_arguments_make_no_table(client: hotrow.Client) -> None:
    weight, where = torch.ones(10, 4), {"client": client, "table": "t"}
    for kind in ht.Embedding, ht.EmbeddingBag:
        with pytest.raises(ValueError, match=r"\(10, 4\), but the module's is \(9, 4\)"):
            kind(9, 4, _weight=weight, **where)
        with pytest.raises(ValueError, match="not 1-D"):
            kind.from_pretrained(weight[0], **where)
        with pytest.raises(TypeError, match="int64"):
            kind.from_pretrained(weight.long(), **where)
        with pytest.raises(ValueError, match="padding_idx is 10"):
            kind.from_pretrained(weight, padding_idx=10, **where)
        for absent in None, weight.to("meta"):
            with pytest.raises(ValueError, match="max_norm"):
                kind(10, 4, max_norm=1.0, _weight=absent, **where)
    with pytest.raises(ValueError, match="'avg'"):
        ht.EmbeddingBag.from_pretrained(weight, mode="avg", **where)
    assert client.tables() == {}


def test_the_client_takes_tensors(client: hotrow.Client) -> None:
    rows = torch.tensor([[0.5, 3]], dtype=torch.bfloat16, requires_grad=True)
    client.create("t", 2, 9)
    client.update("t", torch.tensor([4]), rows)
    assert client.rows("t", torch.tensor([4])).tolist() == [[0.5, 3]]


def test_nested_inputs(client: hotrow.Client, device: str) -> None:
    def nested(values: torch.Tensor) -> torch.Tensor:
        return torch.nested.nested_tensor_from_jagged(values, offsets)

    offsets = torch.tensor([0, 2, 2, 5])
    ids, weights = torch.tensor([1, 2, 3, 9, 3]), torch.tensor([2.0, 1, -1, 3, 1])
    bag, table = exact(nn.EmbeddingBag(10, 4, mode="sum")), nn.Embedding(10, 4)
    same(moved(bag, client)(nested(ids), None, nested(weights)), bag(ids, offsets[:-1], weights))
    rows = moved(table, client, prefix="rows")(nested(ids))
    same(rows.values(), table(ids))
    same(rows.offsets(), offsets)


def test_faults_are_raised_and_the_module_goes_on(client: hotrow.Client, device: str) -> None:
    theirs = nn.EmbeddingBag(10, 4)
    ours = moved(theirs, client)
    with pytest.raises(hotrow.OutOfBounds, match=r"ids\[1\] is 10"):
        ours(torch.tensor([[1, 10]]))
    with pytest.raises(ValueError, match="offsets"):
        ours(torch.tensor([1]))
    with pytest.raises(ValueError, match="'avg'"):
        ht.EmbeddingBag(10, 4, mode="avg", client=client, table="0")
    with pytest.raises(TypeError, match="float32"):
        ours(torch.tensor([[1.0]]))
    for dim, error in (3, hotrow.Conflict), (5, hotrow.Conflict):
        with pytest.raises(error, match=f"4 columns, not {dim}"):
            ht.Embedding(10, dim, client=client, table="0")(torch.tensor([1]))
    same(ours(torch.tensor([[1]])), theirs(torch.tensor([[1]])))


def test_outputs_follow_the_module_and_outlive_later_calls(
    client: hotrow.Client, device: str
) -> None:
    theirs = nn.Embedding(50, 4)
    ours = moved(theirs, client)
    ids = torch.arange(50)
    with torch.inference_mode():
        first = ours(ids)
    ours(ids.flip(0))
    same(first, theirs.weight)
    for twin in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        same(twin.half()(ids), theirs.weight.half())
        same(twin.cpu()(ids), theirs.weight.half().cpu())
    assert not list(ours.parameters())


class Collection:
    """Three tables, of which two read the feature "b"."""

    def __init__(self, client: hotrow.Client, weighted: bool = False, **options: object) -> None:
        reads = {"x": (4, ["a", "b"], "sum"), "y": (8, ["b"], "mean"), "c": (3, [], "max")}
        self.weighted = weighted
        self.tables, configs = nn.ModuleDict(), []
        for name, (dim, features, pooling) in reads.items():
            mode = "sum" if weighted else pooling
            self.tables[name] = exact(nn.EmbeddingBag(500, dim, mode=mode))
            configs.append(
                ht.EmbeddingBagConfig(
                    name=name,
                    num_embeddings=500,
                    embedding_dim=dim,
                    feature_names=features,
                    pooling=mode,
                )
            )
        ht.offload(copy.deepcopy(self.tables), client, prefix="m/", **options)
        self.ours = ht.EmbeddingBagCollection(configs, weighted, client=client, prefix="m/")

    def batch(self, keys: str = "abc", size: int = 6) -> ht.KeyedJaggedTensor:
        lengths = torch.randint(4, (len(keys) * size,), dtype=torch.int32)
        ids = torch.randint(500, (int(lengths.sum()),))
        weights = torch.randint(4, ids.shape).float()
        return ht.KeyedJaggedTensor(list(keys), ids, weights, lengths=lengths)

    def check(self, batch: ht.KeyedJaggedTensor) -> None:
        output = self.ours(batch)
        reads = {"a": ("x", "a"), "b@x": ("x", "b"), "b@y": ("y", "b"), "c": ("c", "c")}
        assert output.keys() == list(reads)
        lengths = batch.lengths().long().view(len(batch.keys()), -1)
        counts = lengths.sum(1).tolist()
        for key, (table, feature) in reads.items():
            part = batch.keys().index(feature)
            weights = batch.weights().split(counts)[part] if self.weighted else None
            offsets = lengths[part].cumsum(0) - lengths[part]
            expected = self.tables[table](batch.values().split(counts)[part], offsets, weights)
            torch.testing.assert_close(output[key], expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_collection(client: hotrow.Client, device: str, weighted: bool) -> None:
    collection = Collection(client, weighted)
    before = client.stats()["methods"].get("lookup", {"count": 0})["count"]
    for keys, size in ("abc", 6), ("cqba", 1), ("abc", 3000):
        collection.check(collection.batch(keys, size))
    requests = client.stats()["methods"].get("lookup", {"count": 0})["count"] - before
    assert requests == (0 if collection.ours.attached else 3)
    assert collection.ours(collection.batch(size=0)).values().shape == (0, 19)
    with pytest.raises(KeyError, match="no feature 'c'"):
        collection.ours(collection.batch("ab"))


@pytest.mark.parametrize("library", ["hotrow.torch", "torchrec"])
def test_a_collection_of_rows_is_one_lookup(
    client: hotrow.Client, device: str, library: str
) -> None:
    kinds = pytest.importorskip(library, reason="TorchRec is not installed")
    tables = nn.ModuleDict({name: nn.Embedding(20, 3) for name in "xy"})
    ht.offload(copy.deepcopy(tables), client)
    configs = [
        kinds.EmbeddingConfig(name=name, num_embeddings=20, embedding_dim=3, feature_names=features)
        for name, features in (("x", ["a", "b"]), ("y", ["b", "none"]))
    ]
    ours = ht.EmbeddingCollection(configs, need_indices=True, client=client)
    ids, lengths = torch.arange(9, dtype=torch.int32), torch.tensor([2, 1, 0, 0, 1, 0, 0, 5])
    batch = kinds.KeyedJaggedTensor(["b", "none", "unread", "a"], ids, lengths=lengths)
    before = client.stats()["methods"].get("lookup", {"count": 0})["count"]
    outputs = [ours(batch), *map(ours, ht.prefetched([batch], ours))]
    requests = client.stats()["methods"].get("lookup", {"count": 0})["count"] - before
    assert requests == (0 if ours.attached else 2)
    reads = {"a": ("x", 4, 9), "b@x": ("x", 0, 3), "b@y": ("y", 0, 3), "none": ("y", 3, 3)}
    for output in outputs:
        assert list(output) == list(reads) and type(output["a"]) is kinds.JaggedTensor
        assert output["b@y"].lengths().tolist() == [2, 1]
        for key, (table, start, end) in reads.items():
            same(output[key].values(), tables[table](ids[start:end]))
            same(output[key].weights(), ids[start:end])


def test_bounds_let_an_id_pass(client: hotrow.Client, device: str) -> None:
    client.create("t", 2, 3, fallback_id=1)
    client.update("t", [1], [[5, 6]])
    ours = ht.Embedding(3, 2, client=client, table="t", bounds="ignore")
    for ids in [torch.tensor([7])], ht.prefetched([torch.tensor([7])], ours):
        assert [ours(each).tolist() for each in ids] == [[[5, 6]]]
    with pytest.raises(ValueError, match="'skip'"):
        ht.Embedding(3, 2, client=client, table="t", bounds="skip")


@by_request
def test_the_next_batch_is_prefetched(client: hotrow.Client, device: str) -> None:
    collection = Collection(client, cache_rows=128)
    batches = [collection.batch() for _ in range(5)]
    served = []
    for batch in ht.prefetched(batches, collection.ours):
        served.append(batch)
        collection.check(batch)
        eventually(lambda: client.stats()["tickets"] == int(len(served) < 5))
    assert served == batches

    for number, batch in enumerate(ht.prefetched(batches, collection.ours)):
        if number == 1:
            client.close()
            collection.check(batch)
        if number == 3:
            break
    eventually(lambda: client.stats()["tickets"] == 0)
    assert list(ht.prefetched([], collection.ours)) == []


def test_a_prefetched_batch_sees_updates_and_its_own_faults(
    client: hotrow.Client, device: str
) -> None:
    ours = moved(nn.Embedding(10, 2), client)
    batches = ht.prefetched([torch.tensor([i]) for i in (1, 2, 99, 2)], ours)
    next(batches)
    client.update("0", [2], [[5, 6]])
    assert ours(next(batches)).tolist() == [[5, 6]]
    faulty = next(batches)
    with pytest.raises(hotrow.OutOfBounds, match="99"):
        ours(faulty)
    assert ours(next(batches)).tolist() == [[5, 6]]


def test_a_batch_that_changes_after_its_prefetch(client: hotrow.Client, device: str) -> None:
    collection = Collection(client, weighted=True)
    batches = [collection.batch(), collection.batch()]
    for number, batch in enumerate(ht.prefetched(batches, collection.ours)):
        (batch.weights() if number else batch.values()).remainder_(2)
        collection.check(batch)
    theirs = nn.Embedding(10, 2)
    ours = moved(theirs, client)
    for ids in ht.prefetched([torch.tensor([1]), torch.tensor([2])], ours):
        ids += 1
        same(ours(ids), theirs(ids))
    eventually(lambda: client.stats()["tickets"] == 0)


def test_torchrecs_own_collection(client: hotrow.Client) -> None:
    torchrec = pytest.importorskip("torchrec", reason="TorchRec is not installed")
    configs = [
        torchrec.EmbeddingBagConfig(50, 8, "x", feature_names=["a", "b"]),
        torchrec.EmbeddingBagConfig(
            50, 4, "y", feature_names=["b"], pooling=torchrec.PoolingType.MEAN
        ),
    ]
    theirs = torchrec.EmbeddingBagCollection(configs)
    offsets = torch.tensor([0, 1, 1, 4, 5, 7, 9])
    batch = torchrec.KeyedJaggedTensor.from_offsets_sync(["b", "q", "a"], torch.arange(9), offsets)
    output = moved(theirs, client)(batch)
    assert isinstance(output, torchrec.KeyedTensor)
    torch.testing.assert_close(output.to_dict(), theirs(batch).to_dict())

    class Doubled(torchrec.EmbeddingBagCollection):
        def forward(self, features: object) -> torch.Tensor:
            return 2 * super().forward(features).values()

    with pytest.warns(UserWarning, match="of its own: 0$"):
        assert type(moved(Doubled(configs), client)) is Doubled


@pytest.mark.parametrize("second", ["FP16", "FP32"])
def test_torchrecs_collection_gives_float32_from_halves(client: hotrow.Client, second: str) -> None:
    torchrec = pytest.importorskip("torchrec", reason="TorchRec is not installed")
    theirs = torchrec.EmbeddingBagCollection(
        [
            torchrec.EmbeddingBagConfig(9, 4, name, data_type=torchrec.DataType[kind])
            for name, kind in (("x", "FP16"), ("y", second))
        ]
    )
    exact(theirs.embedding_bags["x"])
    exact(theirs.embedding_bags["y"]).weight.mul_(1e5 if second == "FP32" else 1)
    lengths = torch.tensor([2, 3])
    batch = torchrec.KeyedJaggedTensor.from_lengths_sync(["x", "y"], torch.arange(5), lengths)
    same(moved(theirs, client)(batch).values(), theirs(batch).values())


class Scaled(nn.Embedding):
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return super().forward(ids) * 2


def test_offload_finds_every_table_once(client: hotrow.Client, device: str) -> None:
    shared = nn.Embedding(9, 4)
    tied = nn.EmbeddingBag(9, 4)
    tied.weight = shared.weight
    model = nn.ModuleDict(
        {
            "deep": nn.ModuleList([nn.Linear(2, 2), shared, shared]),
            "tied": tied,
            "größe": nn.Embedding(9, 4, max_norm=0.5),
            "scaled": Scaled(9, 4),
        }
    )
    theirs = copy.deepcopy(model)
    with pytest.warns(UserWarning, match="of its own: scaled$"):
        assert ht.offload(model, client, prefix="v1/") is model
    assert sorted(client.tables()) == ["v1/deep.1", "v1/gr__e"]
    assert list(dict(model.named_parameters())) == ["deep.0.weight", "deep.0.bias", "scaled.weight"]
    assert list(model.state_dict()) == list(theirs.state_dict())
    ids = torch.tensor([[1, 8]])
    for path in "deep.1", "deep.2", "tied", "größe":
        torch.testing.assert_close(model.get_submodule(path)(ids), theirs.get_submodule(path)(ids))
    with pytest.raises(ValueError, match="no Embedding"):
        ht.offload(nn.Linear(2, 2), client)


class Bags(nn.Module):
    """What offload() knows of TorchRec's collection."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding_bags = nn.ModuleDict({"films": nn.EmbeddingBag(9, 4, mode="sum")})

    def embedding_bag_configs(self) -> list[ht.EmbeddingBagConfig]:
        return [ht.EmbeddingBagConfig(name="films", num_embeddings=9, embedding_dim=4)]

    def is_weighted(self) -> bool:
        return False

    def forward(self, batch: ht.KeyedJaggedTensor) -> torch.Tensor:
        return self.embedding_bags["films"](batch.values()[None])


def test_a_collection_of_mixed_tables_gives_the_widest_type(client: hotrow.Client) -> None:
    batch = ht.KeyedJaggedTensor(["films"], torch.tensor([3]), lengths=torch.tensor([1]))
    bags = Bags().half()
    assert moved(bags, client)(batch).values().dtype == torch.float16
    bags.embedding_bags["wide"] = nn.EmbeddingBag(9, 4)
    assert moved(bags, client)(batch).values().dtype == torch.float32


def test_a_model_finds_the_tables_of_its_checkpoint(client: hotrow.Client, daemon: Daemon) -> None:
    def served(module: nn.Module, prefix: str) -> nn.Module:
        model = nn.Sequential(copy.deepcopy(module))
        torch.save(model.state_dict(), daemon.folder / "model.pt")
        main(["convert", str(daemon.folder / "model.pt"), "--replace"])
        client.load_all(prefix, "model.safetensors")
        return ht.offload(model.to("meta"), client, prefix=prefix)[0]

    ids = torch.tensor([3, 8])
    batch = ht.KeyedJaggedTensor(["films"], ids, lengths=torch.tensor([2]))
    bags, table = Bags(), nn.Embedding(9, 4)
    same(served(bags, "bags/")(batch)["films"], bags(batch))
    same(served(table, "table/")(ids), table(ids))


def test_offload_keeps_what_hooks_and_computed_weights_do(client: hotrow.Client) -> None:
    theirs = nn.ModuleList(nn.Embedding(9, 4) for _ in range(6))
    for module in theirs[:3]:
        nn.utils.parametrizations.weight_norm(module)
    theirs[3].register_forward_hook(lambda module, ids, rows: 2 * rows)
    theirs[4].register_forward_pre_hook(lambda module, ids: ids[0] + 1)
    theirs[5].forward = torch.neg
    with pytest.warns(UserWarning, match="3, 4, 5$"):
        ours = ht.offload(copy.deepcopy(theirs), client)
    assert sorted(client.tables()) == ["0", "1", "2"]
    for one, other in zip(ours, theirs, strict=True):
        same(one(torch.tensor([1])), other(torch.tensor([1])))
    alike = nn.ModuleDict({name: nn.Embedding(9, 4, device="meta") for name in ("é", "ü")})
    client.create("_", 4, 9)
    with pytest.raises(ValueError, match='both be the table "_"'):
        ht.offload(alike, client)


@pytest.mark.parametrize("row_type", ["float32", "float16", "int8", "int4"])
def test_offload_joins_only_a_table_with_the_same_rows(
    client: hotrow.Client, row_type: str
) -> None:
    theirs = nn.Embedding(70000, 64)
    with ThreadPoolExecutor(3) as workers:
        twins = list(workers.map(lambda _: moved(theirs, client, row_type=row_type), range(3)))
    ids = torch.tensor([0, 69999])
    assert (twins[0](ids) - theirs(ids)).abs().max() < 0.3
    version = client.tables()["0"]["version"]

    other = nn.Sequential(nn.Embedding(70000, 64))
    with pytest.raises(hotrow.Exists, match="other rows"):
        ht.offload(other, client)
    assert type(other[0]) is nn.Embedding
    with pytest.raises(hotrow.Conflict, match="70000 x 64"):
        moved(nn.Embedding(70000, 8), client)
    same(moved(other[0], client, upload=False)(ids), twins[1](ids))
    same(moved(nn.Embedding(70000, 64, device="meta"), client)(ids), twins[2](ids))
    assert client.tables()["0"]["version"] == version


@needs_gpu
def test_streams_with_work_queued_get_right_rows(client: hotrow.Client) -> None:
    theirs = nn.Embedding(4096, 64, device="cuda").requires_grad_(False)
    ours = moved(theirs, client)

    def work(seed: int) -> None:
        streams = [torch.cuda.Stream(), torch.cuda.Stream()]
        outputs = []
        for turn in range(20):
            with torch.cuda.stream(streams[turn % 2]):
                ids = torch.zeros(4096, dtype=torch.int64, device="cuda")
                torch.cuda._sleep(1_000_000)
                ids += (torch.arange(4096, device="cuda") + seed + turn) % 4096
                outputs.append((ids, ours(ids)))
        torch.cuda.synchronize()
        for ids, output in outputs:
            same(output, theirs(ids))

    torch.cuda.synchronize()
    with ThreadPoolExecutor(3) as workers:
        list(workers.map(work, [0, 100, 200]))


@needs_gpu
def test_a_jagged_batch_waits_for_no_other_stream_and_reads_nothing_back(
    client: hotrow.Client,
) -> None:
    with torch.device("cuda"):
        collection = Collection(client)
        batch = collection.batch()
    collection.check(batch)
    other = torch.cuda.Stream()
    with torch.cuda.stream(torch.cuda.Stream()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collection.ours(batch)
        with torch.cuda.stream(other):
            torch.cuda._sleep(500_000_000)
        torch.cuda.set_sync_debug_mode("error")
        try:
            collection.ours(batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert not other.query()
    other.synchronize()


@needs_gpu
def test_a_callers_gpu_buffer(client: hotrow.Client, items: object) -> None:
    buffer = client.alloc(1 << 20, "gpu")
    ids = buffer.tensor("int64", (3,))
    torch.as_tensor(ids, device="cuda").copy_(torch.tensor([4, 1, 4]))
    torch.cuda.synchronize()
    found = client.lookup(hotrow.Feature("items", ids), out=buffer.tensor("float32", (3, 64), 256))
    output = torch.as_tensor(found.outputs[0], device="cuda")
    del found, ids, buffer
    assert output.tolist() == items[[4, 1, 4]].tolist()
