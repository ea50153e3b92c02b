"""Checkpoints that TorchRec itself has made load as the values that its modules give."""

import pytest
from numpy.testing import assert_allclose

import hotrow

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
torchrec = pytest.importorskip("torchrec", reason="TorchRec is not installed")
safetensors = pytest.importorskip("safetensors.torch", reason="safetensors is not installed")

ROWS = 5
DIM = 24
PACKINGS = {
    "fbgemm_int8": torch.qint8,
    "fbgemm_int4": torch.quint4x2,
    "fbgemm_float16": torch.half,
}


def quantised_towers(dtype, split):
    from torchrec.inference.modules import quantize_embeddings
    from torchrec.quant import embedding_modules as quant

    table = {"name": "id", "embedding_dim": DIM, "num_embeddings": ROWS, "feature_names": ["f"]}
    model = torch.nn.ModuleDict(
        {
            "user": torchrec.EmbeddingBagCollection([torchrec.EmbeddingBagConfig(**table)]),
            "item": torchrec.EmbeddingBagCollection([torchrec.EmbeddingBagConfig(**table)]),
            "history": torchrec.EmbeddingCollection([torchrec.EmbeddingConfig(**table)]),
            "top": torch.nn.Linear(DIM, 2),
        }
    )
    if split:
        kinds = [torchrec.EmbeddingBagCollection, torchrec.EmbeddingCollection]
        quant.quant_prep_enable_quant_state_dict_split_scale_bias_for_types(model, kinds)
    return quantize_embeddings(
        model,
        dtype,
        inplace=False,
        additional_qconfig_spec_keys=[torchrec.EmbeddingCollection],
        additional_mapping={torchrec.EmbeddingCollection: quant.EmbeddingCollection},
    )


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("packing", PACKINGS)
def test_a_quantised_checkpoint_gives_the_modules_rows(client, daemon, packing, split, caplog):
    model = quantised_towers(PACKINGS[packing], split)
    # A 4-bit weight is a wrapper around its bytes.
    state = {
        name: getattr(tensor, "elem", tensor).detach().clone()
        for name, tensor in model.state_dict().items()
    }
    safetensors.save_file(state, daemon.folder / "towers.safetensors")
    with pytest.raises(hotrow.BadRequest, match="set packing"):
        client.load_all("m", "towers.safetensors")

    with caplog.at_level("INFO", logger="hotrow"):
        made = client.load_all("m", "towers.safetensors", packing=packing, dim=DIM)

    ids = torchrec.KeyedJaggedTensor(
        keys=["f"], values=torch.arange(ROWS).int(), lengths=torch.ones(ROWS).int()
    )
    expected = {
        "m/user.embedding_bags.id": model["user"](ids).values(),
        "m/item.embedding_bags.id": model["item"](ids).values(),
        "m/history.embeddings.id": model["history"](ids)["f"].values(),
    }
    assert set(made) == set(expected)
    assert "top.weight" in caplog.text
    for name, rows in expected.items():
        assert_allclose(client.rows(name, list(range(ROWS))), rows.numpy(), atol=1e-6)
