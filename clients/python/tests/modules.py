"""What the tests of hotrow.torch share. Importing it skips them if there is no PyTorch."""

import copy

import pytest

import hotrow

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

import hotrow.torch as ht  # noqa: E402

nn = torch.nn
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
on_either = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def requests(client: hotrow.Client, method: str = "lookup") -> int:
    return client.stats()["methods"].get(method, {"count": 0})["count"]


def moved(module: nn.Module, client: hotrow.Client, **options: object) -> nn.Module:
    return ht.offload(nn.Sequential(copy.deepcopy(module)), client, **options)[0]


def exact(module: nn.Module) -> nn.Module:
    """Small integers, whose sums are the same in any order and any type."""
    module.requires_grad_(False).weight.copy_(torch.randint(-9, 9, module.weight.shape))
    return module


def same(ours: torch.Tensor, theirs: torch.Tensor) -> None:
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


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
