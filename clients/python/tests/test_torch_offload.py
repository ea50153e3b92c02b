"""What `offload` finds in a model, and which tables it gives the stand-ins."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import Daemon
from modules import ht, moved, nn, same, torch

import hotrow
from hotrow.__main__ import main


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


def test_offload_does_not_drop_a_max_norm(client: hotrow.Client) -> None:
    client.create("0", 4, 10)
    for place, upload in ("cpu", False), ("meta", True):
        with pytest.raises(ValueError, match="0 has a max_norm"):
            moved(nn.Embedding(10, 4, max_norm=1.0, device=place), client, upload=upload)


def test_offload_uploads_no_table_that_it_could_not_attach(client: hotrow.Client) -> None:
    with pytest.raises(hotrow.NotAttachable, match="host_rows"):
        moved(nn.Embedding(9, 4), client, attach=True, host_rows=3)
    assert client.tables() == {}
