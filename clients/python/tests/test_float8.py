"""float8 rows, against PyTorch's own E4M3."""

import numpy as np
import pytest
from conftest import Daemon

import hotrow

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")


def test_a_row_is_rounded_as_pytorch_rounds(client: hotrow.Client) -> None:
    values = torch.randn(50, 37) * torch.logspace(-20, 20, 50)[:, None]
    scales = 2 ** torch.log2(values.double().abs().amax(dim=1, keepdim=True) / 448).ceil().float()
    client.create("t", 37, 50, row_type="float8")
    client.update("t", range(50), values.numpy())
    expected = (values / scales).to(torch.float8_e4m3fn).float() * scales
    assert np.array_equal(client.rows("t", range(50)), expected.numpy())


def test_a_checkpoint_keeps_its_values_in_a_load_a_merge_and_a_snapshot(
    client: hotrow.Client, daemon: Daemon
) -> None:
    codes = (torch.randn(20, 9) * 50).to(torch.float8_e4m3fn)
    scales = torch.rand(20, 1)
    expected = (codes.float() * scales).numpy()
    path, delta, copy = (daemon.folder / name for name in ("model", "delta", "copy"))
    safetensors.save_file({"items.weight": codes, "items.weight_scale": scales}, path)
    client.load_all("model", path)
    assert list(client.tables()) == ["model/items"]
    assert client.tables()["model/items"]["row_type"] == "float8"

    changed = {"ids": torch.tensor([7]), "rows": codes[:1].clone(), "rows_scale": scales[0].clone()}
    safetensors.save_file(changed, delta)
    client.load("model/items", delta, merge=True)
    expected[7] = expected[0]
    client.snapshot("model/items", copy)
    client.load("copy", copy)
    assert np.array_equal(client.rows("copy", range(20)), expected)
    assert client.topk("copy", 1, expected[3], metric="l2").ids[0, 0] == 3


def test_a_module_finds_its_rows_again(client: hotrow.Client) -> None:
    from hotrow.torch import Embedding

    weight = torch.randn(10, 4)
    client.create("t", 4, 10, row_type="float8")
    for _ in range(2):
        rows = Embedding.from_pretrained(weight, client=client, table="t")(torch.arange(10))
        assert torch.allclose(rows, weight, rtol=1 / 16, atol=1e-4)
    with pytest.raises(hotrow.Exists):
        Embedding.from_pretrained(weight * 1.25, client=client, table="t")
