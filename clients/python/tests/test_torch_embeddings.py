"""`Embedding` and `EmbeddingBag` against PyTorch's own, on the CPU and on a GPU."""

import copy
import inspect
import pickle

import pytest
from modules import DTYPES, exact, ht, moved, nn, same, torch

import hotrow


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64])
def test_embedding(client: hotrow.Client, device: str, dtype: torch.dtype) -> None:
    theirs = nn.Embedding(100, 7, padding_idx=3).to(dtype)
    ours = moved(theirs, client)
    for shape in [(), (0,), (5,), (4, 3), (2, 0, 3), (40000,)]:
        ids = torch.randint(100, shape)
        torch.testing.assert_close(ours(ids), theirs(ids), rtol=1e-7, atol=0)
    ids = torch.arange(12, dtype=torch.int32).view(3, 4).T
    same(ours(input=ids).float(), theirs(ids).float())
    in_buffers = device == "cuda" and not ours.attached
    assert (client.stats()["memory"]["gpu_buffer_bytes"] > 0) >= in_buffers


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


def test_bounds_let_an_id_pass(client: hotrow.Client, device: str) -> None:
    client.create("t", 2, 3, fallback_id=1)
    client.update("t", [1], [[5, 6]])
    ours = ht.Embedding(3, 2, client=client, table="t", bounds="ignore")
    for ids in [torch.tensor([7])], ht.prefetched([torch.tensor([7])], ours):
        assert [ours(each).tolist() for each in ids] == [[[5, 6]]]
    with pytest.raises(ValueError, match="'skip'"):
        ht.Embedding(3, 2, client=client, table="t", bounds="skip")


@pytest.mark.parametrize("dim", [2, 64])
@pytest.mark.parametrize("count", [1, 50000])
def test_a_table_of_another_dim_is_named(
    client: hotrow.Client, device: str, dim: int, count: int
) -> None:
    configs = [ht.EmbeddingBagConfig(name=name, num_embeddings=9, embedding_dim=4) for name in "ab"]
    for name in "ab":
        client.create(name, 4, 9)
    ids = torch.ones(2 * count, dtype=torch.int64)
    batch = ht.KeyedJaggedTensor(["a", "b"], ids, lengths=ids)
    bags = ht.EmbeddingBagCollection(configs, client=client)
    rows = ht.EmbeddingCollection(configs, client=client)
    bags(batch)
    client.create("next", dim, 9)
    client.rename({"next": "b"}, replace=True)
    for module in bags, rows:
        for batches in [batch], ht.prefetched([batch], module):
            with pytest.raises(hotrow.Conflict, match=f'table "b" has {dim} columns, not 4'):
                list(map(module, batches))


@pytest.mark.parametrize("used", [False, True])
def test_other_dims_of_the_same_sum_are_named(
    client: hotrow.Client, device: str, used: bool
) -> None:
    def swap_in(**dims: int) -> None:
        for name, dim in dims.items():
            client.create(f"next_{name}", dim, 9)
            client.update(f"next_{name}", [1], [[ord(name)] * dim])
        client.rename({f"next_{name}": name for name in dims}, replace=True)

    configs = [ht.EmbeddingBagConfig(name=name, num_embeddings=9, embedding_dim=4) for name in "ab"]
    ids = torch.ones(2, dtype=torch.int64)
    batch = ht.KeyedJaggedTensor(["a", "b"], ids, lengths=ids)
    right = [[ord("a")] * 4 + [ord("b")] * 4]
    swap_in(a=4, b=4)
    bags = ht.EmbeddingBagCollection(configs, client=client)
    if used:
        assert bags(batch).values().tolist() == right
    swap_in(a=2, b=6)
    for batches in [batch], ht.prefetched([batch], bags), [batch]:
        with pytest.raises(hotrow.Conflict, match='table "a" has 2 columns, not 4'):
            list(map(bags, batches))
    swap_in(a=4, b=4)
    assert bags(batch).values().tolist() == right
