"""The collections against plain modules and TorchRec's, on the CPU and on a GPU."""

import copy

import pytest
from modules import Collection, exact, ht, moved, nn, requests, same, torch

import hotrow


@pytest.mark.parametrize("weighted", [False, True])
def test_collection(client: hotrow.Client, device: str, weighted: bool) -> None:
    collection = Collection(client, weighted)
    before = requests(client)
    for keys, size in ("abc", 6), ("cqba", 1), ("abc", 3000):
        collection.check(collection.batch(keys, size))
    assert requests(client) - before == (0 if collection.ours.attached else 3)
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
    before = requests(client)
    outputs = [ours(batch), *map(ours, ht.prefetched([batch], ours))]
    assert requests(client) - before == (0 if ours.attached else 2)
    reads = {"a": ("x", 4, 9), "b@x": ("x", 0, 3), "b@y": ("y", 0, 3), "none": ("y", 3, 3)}
    for output in outputs:
        assert list(output) == list(reads) and type(output["a"]) is kinds.JaggedTensor
        assert output["b@y"].lengths().tolist() == [2, 1]
        for key, (table, start, end) in reads.items():
            same(output[key].values(), tables[table](ids[start:end]))
            same(output[key].weights(), ids[start:end])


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
