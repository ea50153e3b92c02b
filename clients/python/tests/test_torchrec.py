"""`offload` on TorchRec's own modules and batches."""

import copy
import gc
import io
import pickle
import weakref

import pytest
from conftest import Daemon, eventually

import hotrow
from hotrow.__main__ import main

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
torchrec = pytest.importorskip("torchrec", reason="TorchRec is not installed")

from torchrec.inference.modules import quantize_inference_model  # noqa: E402
from torchrec.modules import (  # noqa: E402
    feature_processor_,
    fp_embedding_modules,
    mc_modules,  # noqa: E402
)
from torchrec.modules import mc_embedding_modules as managed  # noqa: E402
from torchrec.quant import embedding_modules as quant  # noqa: E402

import hotrow.torch as ht  # noqa: E402

nn = torch.nn
Batch = torchrec.KeyedJaggedTensor
ROWS = 50
pytestmark = pytest.mark.filterwarnings("error:left in the model")


def uniform(weight: torch.Tensor) -> None:
    weight.data.uniform_(-1, 1)


def bags(weighted: bool = False, device: str = "cpu", **options: object) -> nn.Module:
    """The mean in the middle makes a quantised collection change the order."""
    torch.manual_seed(0)
    mean = torchrec.PoolingType.SUM if weighted else torchrec.PoolingType.MEAN
    options = {"init_fn": uniform} | options
    configs = [
        torchrec.EmbeddingBagConfig(ROWS, 16, "x", feature_names=["a", "b"], **options),
        torchrec.EmbeddingBagConfig(ROWS, 8, "y", feature_names=["b"], pooling=mean, **options),
        torchrec.EmbeddingBagConfig(ROWS, 24, "z", feature_names=["c"], **options),
    ]
    return torchrec.EmbeddingBagCollection(configs, weighted, torch.device(device))


def sequences(device: str = "cpu") -> nn.Module:
    torch.manual_seed(0)
    configs = [
        torchrec.EmbeddingConfig(ROWS, 16, name, feature_names=features, init_fn=uniform)
        for name, features in (("s", ["a", "b"]), ("t", ["c"]))
    ]
    return torchrec.EmbeddingCollection(configs, torch.device(device), need_indices=True)


def batch(strides: tuple[int, ...] = (5,) * 4, ids: int = ROWS, **options: object) -> Batch:
    lengths = torch.randint(4, (sum(strides),))
    values = torch.randint(ids, (int(lengths.sum()),))
    if len(set(strides)) > 1:
        options["stride_per_key_per_rank"] = [[stride] for stride in strides]
    return Batch(["c", "unread", "b", "a"], values, torch.rand(len(values)), lengths, **options)


def tensors(output: object) -> object:
    if isinstance(output, tuple):
        return [tensors(each) for each in output if each is not None]
    if isinstance(output, dict):
        return {k: (v.values(), v.lengths(), v.weights_or_none()) for k, v in output.items()}
    assert isinstance(output, torchrec.KeyedTensor | Batch)
    return output.values()


def agree(ours: nn.Module, theirs: nn.Module, features: object) -> None:
    torch.testing.assert_close(tensors(ours(features)), tensors(theirs(features)))


def quantised(module: nn.Module, dtype: torch.dtype = torch.qint8, **marks: object) -> nn.Module:
    observer = torch.ao.quantization.PlaceholderObserver.with_args
    output = observer(dtype=marks.pop("output", torch.float32))
    module.qconfig = torch.ao.quantization.QConfig(output, observer(dtype=dtype))
    for mark, value in marks.items():
        setattr(module, getattr(quant, f"MODULE_ATTR_{mark}"), value)
    name = type(module).__name__
    kind = getattr(quant, name, None) or getattr(quant, f"Quant{name}")
    return nn.Sequential(kind.from_float(module))


def entries(model: nn.Module) -> dict[str, torch.Tensor]:
    """Those of 4 and 2 bits are wrapped."""
    return {name: getattr(each, "elem", each).clone() for name, each in model.state_dict().items()}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("strides", [(3, 9, 1, 4), (2, 2, 2, 2), (4, 9, 4, 4)])
def test_inverse_indices(client: hotrow.Client, weighted: bool, strides: tuple[int, ...]) -> None:
    theirs = nn.Sequential(bags(weighted))
    ours = ht.offload(copy.deepcopy(theirs), client, cache_rows=32)
    indices = torch.stack([torch.randint(strides[part], (7,)) for part in (3, 0, 2)])
    batches = [batch(strides, inverse_indices=(["a", "c", "b"], indices)) for _ in range(2)]
    for each in ht.prefetched(batches, ours[0]):
        agree(ours, theirs, each)
        assert ours(each).values().shape == (7, 64)
    if strides[0] == strides[2]:
        agree(ours, theirs, batch(strides))
        return
    with pytest.raises(ValueError, match="need inverse_indices"):
        ours(batch(strides))
    with pytest.raises((IndexError, RuntimeError), match="out of"):  # and no padded, empty bag
        ours(batch(strides, inverse_indices=(["a", "c", "b"], torch.ones(3, 7, dtype=torch.long))))


@pytest.mark.parametrize("make", [bags, sequences])
def test_a_collection_is_saved_and_restored(client: hotrow.Client, make: object) -> None:
    theirs, ours = nn.Sequential(make()), ht.offload(nn.Sequential(make()), client)
    assert isinstance(ours[0], ht.EmbeddingBagCollection | ht.EmbeddingCollection)
    assert ours[0].device == theirs[0].device and not list(ours.parameters())
    agree(ours, theirs, batch((4, 9, 4, 4)))
    if make is bags:
        agree(torch.compile(ours, fullgraph=True, backend="eager"), theirs, batch())
    tensordict = pytest.importorskip("tensordict")
    jagged = torch.nested.nested_tensor_from_jagged(torch.arange(3), torch.tensor([0, 1, 3]))
    agree(ours, theirs, tensordict.TensorDict(dict.fromkeys("abc", jagged)))
    torch.testing.assert_close(entries(ours), entries(theirs), rtol=0, atol=0)
    ours.load_state_dict(theirs.state_dict())
    assert repr(ht.restore(ours)) == repr(theirs)
    agree(ours, theirs, batch())


def test_some_tables_of_a_collection(client: hotrow.Client) -> None:
    agree(ht.offload(bags(), client, exclude="*.y"), bags(), batch())
    assert sorted(client.tables()) == ["embedding_bags.x", "embedding_bags.z"]
    padded = nn.Sequential(bags())
    padded[0].embedding_bags["x"].padding_idx = 1
    agree(ht.offload(copy.deepcopy(padded), client), padded, batch(ids=3))
    hooked = nn.Sequential(sequences())
    hooked[0].register_forward_hook(lambda module, inputs, output: {"only": output["c"]})
    agree(ht.offload(copy.deepcopy(hooked), client), hooked, batch())
    assert "0.embeddings.t" in client.tables()


@pytest.mark.parametrize(
    ("dtype", "row_type"),
    [
        (torch.qint8, "int8"),
        (torch.quint4x2, "int4"),
        (torch.quint2x4, "int4"),
        (torch.float16, "float16"),
    ],
)
@pytest.mark.parametrize(
    ("make", "marks"),
    [
        (bags, {}),
        (lambda: bags(True), {"QUANT_STATE_DICT_SPLIT_SCALE_BIAS": True}),
        (sequences, {"REGISTER_TBES_BOOL": True}),
    ],
)
def test_quantised_collections(
    client: hotrow.Client, dtype: torch.dtype, row_type: str, make: object, marks: dict
) -> None:
    theirs, ours = (quantised(make(), dtype, **marks) for _ in range(2))
    kernel = weakref.ref(ours[0]._emb_modules[0])
    ht.offload(ours, client)
    gc.collect(1)
    assert kernel() is None
    assert {table["row_type"] for table in client.tables().values()} == {row_type}
    for features in batch(), batch((1,) * 4):
        agree(ours, theirs, features)
    assert list(entries(ours)) == list(entries(theirs))
    torch.testing.assert_close(entries(ours), entries(theirs), rtol=0, atol=0)
    torch.save(ours.state_dict(), file := io.BytesIO())
    ours.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    ours.load_state_dict(theirs.state_dict())

    table = min(client.tables())
    client.update(table, [1], client.rows(table, [2]))
    with pytest.raises(RuntimeError, match="has other rows"):
        ours.load_state_dict(theirs.state_dict())
    ht.restore(ours).load_state_dict(theirs.state_dict())
    assert repr(ours) == repr(theirs)
    agree(ours, theirs, batch())


@pytest.mark.parametrize(("dtype", "bits"), [(torch.qint8, 8), (torch.quint4x2, 4)])
def test_a_quantised_model_is_served_from_its_checkpoint(
    client: hotrow.Client, daemon: Daemon, dtype: torch.dtype, bits: int
) -> None:
    theirs = quantised(sequences(), dtype)
    torch.save(theirs.state_dict(), daemon.folder / "quantised.pt")
    main(["convert", str(daemon.folder / "quantised.pt"), "--replace"])
    client.load_all("m", "quantised.safetensors", packing=f"fbgemm_int{bits}", dim=16)
    ours = ht.offload(quantised(sequences("meta"), dtype), client, prefix="m/")
    agree(ours, theirs, batch())
    ours.load_state_dict(theirs.state_dict())
    agree(ht.restore(ours), theirs, batch())


@pytest.mark.parametrize(
    ("dtype", "given", "row_type"),
    [
        (torch.qint8, None, "int8"),
        (torch.quint4x2, None, "int4"),
        (torch.quint4x2, "int8", "int8"),
        (torch.qint8, "float32", "float32"),
    ],
)
def test_rows_that_leave_codes_unused_are_not_rounded_again(
    client: hotrow.Client, dtype: torch.dtype, given: str | None, row_type: str
) -> None:
    """A table of millions of rows begins with values so small that float16 has no good scale."""

    def make() -> nn.Module:
        module = sequences()
        for weight in module.parameters():
            weight.data *= torch.logspace(-3, -6, ROWS)[:, None]
        return quantised(module, dtype)

    options = {"row_type": given} if given else {}
    ours, features = ht.offload(make(), client, pin=True, **options), batch()
    assert {table["row_type"] for table in client.tables().values()} == {row_type}
    ht.offload(make(), client, replace=True, **options)  # finds the same rows, and keeps the pin
    torch.testing.assert_close(tensors(ours(features)), tensors(make()(features)), rtol=0, atol=0)
    torch.testing.assert_close(entries(ours), entries(make()), rtol=0, atol=0)


@pytest.mark.parametrize("make", [bags, lambda: bags(True), sequences])
def test_a_quantised_collection_is_prefetched(client: hotrow.Client, make: object) -> None:
    theirs = quantised(make())
    ours = ht.offload(quantised(make()), client, cache_rows=64, attach=False)
    kernels, batches = len(ours[0]._emb_modules), [batch() for _ in range(3)]
    for each in ht.prefetched(batches, ours[0]):
        ahead = kernels * (each is not batches[-1])
        eventually(lambda ahead=ahead: client.stats()["tickets"] == kernels + ahead)
        agree(ours, theirs, each)
        eventually(lambda ahead=ahead: client.stats()["tickets"] == ahead)
    in_order = batches[0].permute([batches[0].keys().index(k) for k in ours[0]._feature_names])
    for each in ht.prefetched([in_order], ours[0]):
        each.values().add_(1).remainder_(ROWS)
        agree(ours, theirs, each)
    with pytest.raises(TypeError, match="Sequential"):
        next(ht.prefetched(batches, ours))


def test_what_a_quantised_collection_may_not_have(client: hotrow.Client) -> None:
    with pytest.warns(UserWarning, match="only as a whole: 0$"):
        ht.offload(quantised(bags()), client, exclude="*.y")
    with pytest.warns(UserWarning, match="not floats: 0$"):
        ht.offload(quantised(bags(), output=torch.qint8), client)
    mean = torchrec.EmbeddingBagConfig(9, 4, "x", pooling=torchrec.PoolingType.MEAN)
    with pytest.warns(UserWarning, match="weighted mean: 0$"):
        ht.offload(quantised(torchrec.EmbeddingBagCollection([mean], True)), client)
    assert client.tables() == {}


def test_a_model_as_torchrec_quantises_it_for_inference(client: hotrow.Client) -> None:
    theirs, ours = (quantize_inference_model(nn.Sequential(bags())) for _ in range(2))
    ht.offload(ours, client, pin=True, fallback_id=0)
    for twin in ours, copy.deepcopy(ours), ht.restore(pickle.loads(pickle.dumps(ours))):
        agree(twin, theirs, batch(ids=2 * ROWS))
    ht.offload(nn.Sequential(bags()), client, replace=True)
    with pytest.raises(hotrow.Conflict):
        ours(batch())


def collisions(collection: nn.Module) -> nn.Module:
    is_pooled = isinstance(collection, torchrec.EmbeddingBagCollection)
    configs = collection.embedding_bag_configs() if is_pooled else collection.embedding_configs()
    modules = {
        config.name: mc_modules.MCHManagedCollisionModule(
            ROWS, torch.device("cpu"), mc_modules.LFU_EvictionPolicy(), eviction_interval=1
        )
        for config in configs
    }
    kind = "EmbeddingBagCollection" if is_pooled else "EmbeddingCollection"
    remapper = mc_modules.ManagedCollisionCollection(modules, configs)
    return getattr(managed, f"ManagedCollision{kind}")(collection, remapper, True)


def one_table(weighted: bool = False) -> nn.Module:
    torch.manual_seed(0)
    config = torchrec.EmbeddingBagConfig(
        ROWS, 8, "x", feature_names=["a", "b", "c"], init_fn=uniform
    )
    return torchrec.EmbeddingBagCollection([config], weighted)


@pytest.mark.parametrize("make", [one_table, sequences])
@pytest.mark.parametrize("quantise", [False, True])
def test_managed_collisions(client: hotrow.Client, make: object, quantise: bool) -> None:
    seen = batch(ids=1 << 40)

    def trained() -> nn.Module:
        module = collisions(make())
        module(seen)
        if not quantise:
            return module.eval()
        module._embedding_module = quantised(module._embedding_module)[0]
        return quantised(module).eval()

    theirs, ours = trained(), ht.offload(trained(), client)
    assert client.tables() and not any(p.dim() == 2 for p in ours.parameters())
    for features in seen, batch(ids=1 << 40):
        agree(ours, theirs, features)
    torch.testing.assert_close(entries(ours), entries(theirs), rtol=0, atol=0)


@pytest.mark.parametrize("quantise", [False, True])
def test_feature_processors(client: hotrow.Client, quantise: bool) -> None:
    def make() -> nn.Module:
        tables = one_table(True)
        positions = feature_processor_.PositionWeightedModuleCollection(dict.fromkeys("abc", 4))
        for weight in positions.parameters():
            uniform(weight)
        module = fp_embedding_modules.FeatureProcessedEmbeddingBagCollection(tables, positions)
        return quantised(module) if quantise else module

    features = batch().permute([0, 2, 3])
    agree(ht.offload(make(), client), make(), features)
    assert len(client.tables()) == 1


@pytest.mark.usefixtures("process_group")
def test_a_sharded_model_is_refused_and_the_way_on_works(
    client: hotrow.Client, daemon: Daemon
) -> None:
    from torch.distributed import checkpoint
    from torchrec.distributed import DistributedModelParallel, sharding_plan, types

    model = nn.Sequential(bags(device="meta"))
    whole, halves = sharding_plan.table_wise(rank=0), sharding_plan.column_wise(ranks=[0, 0])
    tables = sharding_plan.construct_module_sharding_plan(
        model[0], {"x": halves, "y": whole, "z": whole}, None, 1, 1, "cpu"
    )
    sharded = DistributedModelParallel(model, plan=types.ShardingPlan({"0": tables}))
    with pytest.raises(ValueError, match="0 is a sharded ShardedEmbeddingBagCollection.*convert"):
        ht.offload(sharded, client)
    checkpoint.save(sharded.state_dict(), checkpoint_id=daemon.folder / "sharded")
    main(["convert", str(daemon.folder / "sharded")])
    client.load_all("m", "sharded.safetensors")
    ours = ht.offload(nn.Sequential(bags(device="meta")), client, prefix="m/")
    weighted = batch()
    features = Batch(weighted.keys(), weighted.values(), lengths=weighted.lengths())
    torch.testing.assert_close(ours(features).to_dict(), sharded(features).wait().to_dict())
