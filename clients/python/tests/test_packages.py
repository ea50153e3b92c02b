"""AOTInductor packages, and the operator in C++ that runs them without Python."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, run_python
from modules import ht, needs_gpu, on_either, torch

import hotrow

LIBRARY = BUILD / "lib/libhotrow_torch.so"
pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="libhotrow_torch is not built")


class Model(torch.nn.Module):
    """Every form of the operator, attached and by request, as serve_package.cpp expects it."""

    def __init__(self, client: hotrow.Client) -> None:
        super().__init__()
        config = ht.EmbeddingBagConfig(
            name="t", num_embeddings=9, embedding_dim=2, feature_names=["b", "a"], pooling="mean"
        )
        self.rows = ht.Embedding(9, 2, client=client, table="t", attach=True)
        self.pooled = ht.EmbeddingBagCollection([config], client=client, attach=True)
        self.asked = ht.EmbeddingBagCollection([config], client=client, attach=False)
        self.register_buffer("constant", torch.tensor([1, 2]))

    def forward(self, ids: torch.Tensor, lengths: torch.Tensor) -> list[torch.Tensor]:
        batch = ht.KeyedJaggedTensor(["a", "b"], ids, lengths=lengths)
        pooled = [module(batch).values() for module in (self.pooled, self.asked)]
        return [self.rows(ids), self.rows(self.constant), *pooled]


@on_either
@pytest.mark.skipif(not shutil.which("hotrow-serve-package"), reason="its program is not built")
def test_a_package_runs_without_python_under_writes(
    client: hotrow.Client, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, place: str
) -> None:
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    client.create("t", 2, 9)
    model = Model(client).to(place)
    inputs = torch.arange(8, device=place), torch.tensor([1, 2, 4, 1], device=place)
    ht.pin(model)
    quickly = {"aot_inductor.precompile_headers": False, "cpp.vec_isa_ok": False}
    package = torch._inductor.aoti_compile_and_package(
        torch.export.export(model, inputs),
        package_path=str(tmp_path / "model.pt2"),
        inductor_configs=quickly | {"aot_inductor.compile_wrapper_opt_level": "O0"},
    )
    command = ["hotrow-serve-package", package, place]
    environment = os.environ | {"HOTROW_SOCKET": client.socket}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout == "200 writes\n", done.stderr
    assert "is 9, but table" in done.stderr

    client.update("t", range(9), torch.randn(9, 2))
    loaded = torch._C._aoti.AOTIModelPackageLoader(package, "model", False, 1, -1)
    torch.testing.assert_close(loaded.run(list(inputs)), model(*inputs), rtol=0, atol=0)
    client.drop("t")
    assert all(output.isnan().all() for output in loaded.run(list(inputs)))
    with pytest.raises(hotrow.NotFound, match="gave NaN"):
        ht.check()


CPP_ALONE = """
import ctypes, json, os, sys, torch, hotrow
torch.ops.load_library(sys.argv[1])
check = ctypes.CDLL(sys.argv[1]).hotrow_torch_check
check.restype = ctypes.c_char_p
client = hotrow.Client()
torch.set_default_device(sys.argv[2])
weight = torch.arange(18.0).view(9, 2)
client.update("t", range(9), weight.cpu())

def look_up(features, attach, ids, offsets=None, lengths=None, weights=None, like=weight):
    plan = json.dumps({"features": features, "bounds": "error", "attach": attach})
    return torch.ops.hotrow.lookup(ids, offsets, lengths, weights, None, 0, like, plan)

def fails(*arguments, **keywords):
    assert check() is None and look_up(*arguments, **keywords).isnan().all()
    return check().decode()

row, ids, two = {"table": "t", "dim": 2}, torch.arange(8)[::2], torch.tensor([1, 3])
for attach in True, False:
    for like in weight.half(), weight.bfloat16(), weight.double():
        rows = look_up([row, row], attach, ids.int(), lengths=two, like=like)
        assert rows.dtype == like.dtype and torch.equal(rows, like[ids])
    bags = look_up([row | {"pool": "sum"}], attach, ids, torch.tensor([0, 0, 4]), None, ids.float())
    assert bags.tolist() == [[0, 0], [112, 124]]
    assert look_up([row], attach, ids[:0]).shape == (0, 2)
    assert 'table "t" has 2 columns, not 3' in fails([row | {"dim": 3}], attach, ids)
    assert "generation" in fails([row | {"if_generation": 99999}], attach, ids)
    assert "not_found" in fails([row | {"table": "absent"}], attach, ids)
    assert "its share" in fails([row, row], attach, ids, lengths=two + 1)
    assert "out_of_bounds" in fails([row], attach, ids + 9)

pair = [{"table": name, "dim": 4, "pool": "sum"} for name in "ab"]
for dims in (4, 4), (2, 6), (4, 4):
    for name, dim in zip("ab", dims):
        client.create("next", dim, 9)
        client.rename({"next": name}, replace=True)
    for attach in True, False, False:
        plan = json.dumps({"features": pair, "bounds": "error", "attach": attach})
        bags = torch.ops.hotrow.lookup(ids, None, two, None, [0, 1], 2, weight, plan)
        if dims == (4, 4):
            assert check() is None and bags.tolist() == [[0] * 8]
        else:
            assert bags.isnan().all() and b'table "a" has 2 columns, not 4' in check()
"""

# Then it loads the Python operator over the C++ one.
ON_THE_CPU = """
for attach in True, False:
    child = os.fork()
    own = ids if child else ids + 1
    right = all(torch.equal(look_up([row], attach, own), weight[own]) for _ in range(100))
    if not child:
        os._exit(not right)
    assert right and os.wait()[1] == 0
try:
    sys.exit(f"an unknown key gave {look_up([row | {'novelty': 1}], True, ids)}")
except ValueError as error:
    assert "novelty" in str(error)

import hotrow.torch
assert look_up([row], True, ids + 9).isnan().all() and check() is None
assert torch.Tag.nondeterministic_seeded in torch.ops.hotrow.lookup.default.tags
"""


IN_A_CUDA_GRAPH = """
graph, refused, ids = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph(), ids.clone()
with torch.cuda.graph(graph):
    rows = look_up([row], True, ids)
for value in range(3):
    client.update("t", [2], [[value, value]])
    graph.replay()
    assert rows[1].tolist() == [value, value] and check() is None
ids[1] = 9
graph.replay()
assert rows[1].isnan().all() and b"is 9" in check() and check() is None
try:
    with torch.cuda.graph(refused):
        look_up([row], False, ids)
    sys.exit("a lookup that failed was captured")
except RuntimeError:
    assert b"cannot be captured" in check()
"""


@needs_gpu
def test_the_operator_in_cpp_takes_cuda_tensors(client: hotrow.Client) -> None:
    client.create("t", 2, 9)
    run_python("-c", CPP_ALONE + IN_A_CUDA_GRAPH, LIBRARY, "cuda", socket=client.socket)


def test_the_operator_in_cpp_gives_way_to_pythons(client: hotrow.Client) -> None:
    client.create("t", 2, 9)
    run_python("-c", CPP_ALONE + ON_THE_CPU, LIBRARY, "cpu", socket=client.socket)
    torch.ops.load_library(LIBRARY)
    module = ht.Embedding(9, 2, client=client, table="t")
    program = torch.export.export(module, (torch.tensor([0]),)).module()
    assert program(torch.tensor([9])).isnan().all()
    with pytest.raises(hotrow.OutOfBounds):
        ht.check(program)
