"""What `offload` does to a whole model: PyTorch's modules, and Hugging Face's models."""

import copy
import io
import os
import pickle
import warnings
from collections.abc import Callable
from pathlib import Path

import pytest
from conftest import python_blocks

import hotrow

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

import hotrow.torch as ht  # noqa: E402
from hotrow.torch import _weights  # noqa: E402

nn = torch.nn
IDS = torch.tensor([[1, 8, 3], [2, 2, 0]])
pytestmark = pytest.mark.filterwarnings("error:left in the model")


def same(ours: object, theirs: object) -> None:
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def lookups(client: hotrow.Client) -> int:
    return client.stats()["methods"].get("lookup", {"count": 0})["count"]


def saved(state: object) -> object:
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


class Model(nn.Module):
    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.words = nn.Embedding(9, 4, padding_idx=0)
        self.towers = nn.ModuleList(
            [nn.EmbeddingBag(9, 4), nn.EmbeddingBag(9, 4, mode="sum").half()]
        )
        self.head = nn.Linear(4, 9)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.words(ids).sum(1) + self.towers[0](ids) + self.towers[1](ids))


@pytest.mark.parametrize(
    ("choice", "tables"),
    [
        ({"include": "towers"}, ["towers.0", "towers.1"]),
        ({"include": ["*.1", "words"]}, ["towers.1", "words"]),
        ({"include": "towers", "exclude": "*.0"}, ["towers.1"]),
        ({"exclude": ["towers"]}, ["words"]),
        ({"exclude": "*"}, []),
    ],
)
def test_include_and_exclude(client: hotrow.Client, choice: dict, tables: list[str]) -> None:
    same(ht.offload(Model(), client, **choice)(IDS), Model()(IDS))
    assert sorted(client.tables()) == tables


def test_wrong_arguments_change_nothing(client: hotrow.Client) -> None:
    for wrong in {"include": "word"}, {"exclude": ["tower"]}, {"bounds": "clamp"}:
        with pytest.raises(ValueError, match="no module '|'clamp'"):
            ht.offload(Model(), client, **wrong)
    with pytest.raises(ValueError, match="Sequential"):
        ht.offload(nn.Embedding(9, 4), client)
    with pytest.raises(ValueError, match="no module that offload"):
        ht.restore(Model())
    assert client.tables() == {}


@pytest.mark.parametrize("tie", ["parameter", "view", "meta", "excluded"])
def test_a_tied_weight_stays(client: hotrow.Client, tie: str) -> None:
    model = Model().to("meta" if tie == "meta" else "cpu")
    weight = model.towers[0].weight = model.words.weight
    if tie != "excluded":
        model.head.weight = nn.Parameter(weight.detach()[1:]) if tie == "view" else weight
    client.create("towers.1", 4, 9)
    with pytest.warns(UserWarning, match=r"tied to (head|words).weight: (words, )?towers.0$"):
        ht.offload(model, client, exclude=["words"] if tie == "excluded" else [])
    assert model.words.weight is model.towers[0].weight is weight
    assert list(client.tables()) == ["towers.1"]


def test_neighbours_in_one_storage_are_not_tied(client: hotrow.Client) -> None:
    model = Model()
    model.words.weight, model.head.weight = map(nn.Parameter, torch.randn(18, 4).split(9))
    ht.offload(model, client)
    assert "words" in client.tables()


def test_what_would_change_stays_and_is_told(client: hotrow.Client) -> None:
    model = nn.ModuleList(nn.Embedding(9, 4) for _ in range(4))
    model[0].register_buffer("scale", torch.ones(1))
    model[1].weight = nn.Parameter(torch.full((9, 4), 0.1, dtype=torch.float64))
    model[2].weight = nn.Parameter(torch.ones(9, 4, dtype=torch.int8), requires_grad=False)
    model[3].weight = nn.Parameter(torch.ones(12, 4))
    model.extend([nn.Embedding(1, 16385), torch.ao.nn.quantized.Embedding(9, 4)])
    before = list(model)
    with pytest.warns(UserWarning, match="left in the model") as told:
        ht.offload(model, client)
    reasons = "buffers", "float64", "of floats", "another shape", "wider", "torch.ao"
    for number, (warning, reason) in enumerate(zip(told, reasons, strict=True)):
        assert reason in str(warning.message) and str(warning.message).endswith(f": {number}")
        assert warning.filename == __file__
    assert list(model) == before and client.tables() == {}


def test_bounds_and_fallback_id(client: hotrow.Client) -> None:
    def rows(prefix: str, **arguments: object) -> torch.Tensor:
        model = ht.offload(Model(), client, prefix=prefix, include="words", **arguments)
        return model.words(torch.tensor([99, 1]))

    weight = Model().words.weight
    with pytest.raises(hotrow.OutOfBounds):
        rows("plain/")
    same(rows("plain/", bounds="ignore"), weight[[0, 1]])
    same(rows("fallback/", fallback_id=3), weight[[3, 1]])
    with pytest.raises(hotrow.OutOfBounds):
        rows("fallback/", fallback_id=3, bounds="error")
    with (
        pytest.warns(UserWarning, match="no effect.*plain/words"),
        pytest.raises(hotrow.OutOfBounds),
    ):
        rows("plain/", fallback_id=3)
    same(rows("plain/", fallback_id=3, replace=True), weight[[3, 1]])


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_weight_can_be_read(client: hotrow.Client, mode: Callable) -> None:
    model, theirs = ht.offload(Model(), client), Model().words.weight.detach()
    before = lookups(client)
    with mode():
        ours = model.words.weight
        assert (ours.shape, ours.dtype, ours.device) == (theirs.shape, theirs.dtype, theirs.device)
        assert (ours.size(1), len(ours.data), ours.detach().numel()) == (4, 9, 36)
        assert IDS.to(ours).dtype == IDS.type_as(ours).dtype == ours.new_ones(1).dtype == ours.dtype
        assert "'words'" in repr(ours) and lookups(client) == before
        uses = [
            *(lambda w, n=n: w[n] for n in (-1, slice(2, 7, 2), slice(0), IDS, -IDS, (1, 2))),
            lambda w: nn.functional.linear(torch.ones(4), weight=w),
            lambda w: w.to(torch.float64),
            lambda w: torch.cat([w, w * 2]).T,
            lambda w: torch.tensor(w.tolist()) + torch.from_numpy(w.numpy()),
            lambda w: copy.deepcopy(w) + pickle.loads(pickle.dumps(w)),
        ]
        for use in uses:
            same(use(ours), use(theirs))
        for index in 9, torch.tensor([-10]):
            with pytest.raises(IndexError):
                ours[index]
        client.update("words", [1], [[1, 2, 3, 4]])
        assert ours.sum(1)[1] == 10
        assert model.half().words.weight[1].dtype == torch.float16
        changes = [
            lambda: ours.data.mul_(2),
            lambda: ours.__setitem__(0, 1),
            lambda: setattr(ours, "data", theirs),
            lambda: setattr(model.words, "weight", nn.Parameter(theirs)),
            lambda: model.state_dict()["words.weight"].copy_(theirs),
            model.words.reset_parameters,
        ]
        for change in changes:
            with pytest.raises(RuntimeError, match=r'table "words".*restore\(model\)'):
                change()


class Positions(nn.Embedding):
    offset = 2

    def first(self, count: int) -> torch.Tensor:
        return self.weight[self.offset : self.offset + count] * self.scale


def test_a_subclass_keeps_its_attributes_and_methods(client: hotrow.Client) -> None:
    theirs = Positions(9, 4)
    theirs.scale = 3
    model = ht.offload(nn.Sequential(theirs), client)
    for twin in model, copy.deepcopy(model), ht.restore(pickle.loads(pickle.dumps(model))):
        same(twin[0].first(3), theirs.first(3))
        assert not hasattr(twin[0], "second")
    assert type(twin[0]) is Positions


class Reads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rows, self.bags = nn.Embedding(9, 4), nn.EmbeddingBag(9, 4)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.rows(ids) @ (self.rows.weight + self.bags.weight).T


def test_a_graph_that_reads_the_weight_follows_writes(client: hotrow.Client) -> None:
    theirs = Reads().requires_grad_(False)
    ours = ht.offload(copy.deepcopy(theirs), client)
    exported = torch.export.export(ours, (IDS,))
    assert not exported.state_dict
    for graph in torch.compile(ours, fullgraph=True, backend="eager"), exported.module():
        same(graph(IDS), theirs(IDS))
        client.update("bags", [5], theirs.bags.weight[5:6].add_(1))
        same(graph(IDS), theirs(IDS))


def test_a_checkpoint_has_the_tables(
    client: hotrow.Client, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    safetensors = pytest.importorskip("safetensors.torch", reason="safetensors is not installed")
    monkeypatch.setattr(_weights, "_PIECE_VALUES", 16)
    model, theirs = ht.offload(Model(), client), Model()
    client.update("words", [3], theirs.words.weight.data[3:4].fill_(7))
    before = lookups(client)
    assert list(model.state_dict()) == list(theirs.state_dict()) and lookups(client) == before
    same(saved(model.state_dict()), theirs.state_dict())
    safetensors.save_file(model.state_dict(), tmp_path / "model")
    same(safetensors.load_file(tmp_path / "model"), theirs.state_dict())
    fresh = Model(1)
    fresh.load_state_dict(model.state_dict())
    same(fresh.state_dict(), theirs.state_dict())


@pytest.mark.usefixtures("process_group")
def test_distributed_models_and_checkpoints(client: hotrow.Client, tmp_path: Path) -> None:
    from torch.distributed import checkpoint, device_mesh, fsdp

    sharded = fsdp.fully_shard(Model().float(), mesh=device_mesh.init_device_mesh("cpu", (1,)))
    with pytest.raises(ValueError, match="words is a sharded Embedding"):
        ht.offload(sharded, client)
    checkpoint.save(ht.offload(Model(), client).state_dict(), checkpoint_id=tmp_path)
    checkpoint.load(state := Model(1).state_dict(), checkpoint_id=tmp_path)
    same(state, Model().state_dict())


def test_a_table_that_cannot_be_read_whole_is_not_saved(client: hotrow.Client) -> None:
    model = ht.offload(Model(), client, pin=True)
    ht.offload(Model(1), client, include="towers.1", replace=True)
    for read in lambda: saved(model.state_dict()), lambda: ht.restore(model):
        with pytest.raises(hotrow.Conflict, match="towers.1"):
            read()
    assert isinstance(model.words, ht.Embedding)
    client.create("sparse/words", 4, keys="sparse")
    model = ht.offload(Model(), client, prefix="sparse/", include="words", upload=False)
    with pytest.raises(hotrow.Conflict, match="is sparse.*snapshot"):
        saved(model.state_dict())


@pytest.mark.parametrize("row_type", [None, "bfloat16", "int8"])
def test_loading_a_checkpoint(client: hotrow.Client, row_type: str | None) -> None:
    model = ht.offload(Model(), client, row_type=row_type)
    state = Model().state_dict() | Model(1).head.state_dict(prefix="head.")
    for each in state, model.state_dict(), {k: v for k, v in state.items() if "head" in k}:
        model.load_state_dict(each)
    same(model.head.weight, Model(1).head.weight)
    assert "words.weight" in state
    with pytest.raises(RuntimeError, match="no tensor of the model's shape"):
        model.load_state_dict(state | {"words.weight": torch.ones(8, 4)})
    with pytest.raises(RuntimeError, match=r"words.weight has other rows.*restore\(model\)"):
        model.load_state_dict(Model(2).state_dict(), strict=False)
    ht.restore(model).load_state_dict(Model(2).state_dict())
    same(ht.offload(model, client, replace=True)(IDS), Model(2)(IDS))


def test_restore(client: hotrow.Client) -> None:
    def make() -> nn.Module:
        model = Model().eval()
        model.again = model.words
        model.towers[0].weight = model.words.weight
        model.towers[1].requires_grad_(False)
        return model

    model, theirs = ht.offload(make(), client), make()
    assert model.again is model.words and len(list(model.parameters())) == 2
    client.update("words", [3], theirs.words.weight.data[3:4].fill_(7))
    assert ht.restore(model) is model and repr(model) == repr(theirs)
    for table in client.tables():
        client.drop(table)
    assert model.again is model.words and model.towers[0].weight is model.words.weight
    assert not model.words.training and not model.towers[1].weight.requires_grad
    for each in model, theirs:
        each(IDS).sum().backward()
    same(model.words.weight.grad, theirs.words.weight.grad)


def test_the_guides_code_runs(client: hotrow.Client, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOTROW_SOCKET", client.socket)
    model = Model()
    model.positions = nn.Embedding(3, 4)
    names = {"model": model}
    for block in python_blocks("guides/models.md"):
        exec(block, names)
    same(model(IDS), Model()(IDS))
    assert isinstance(model.positions, ht.Embedding)


@pytest.fixture
def transformers() -> object:
    return pytest.importorskip("transformers", reason="transformers is not installed")


SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
TEXT = SIZES | {"vocab_size": 50, "bos_token_id": 1, "eos_token_id": 2}
GPT2 = {
    "vocab_size": 50,
    "n_embd": 8,
    "n_head": 2,
    "n_layer": 1,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
T5 = {"vocab_size": 50, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
CLIP = {"text_config": TEXT, "vision_config": SIZES | {"image_size": 4, "patch_size": 2}}
DEBERTA = TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}


@pytest.mark.parametrize(
    ("name", "config", "moved", "tied"),
    [
        ("GPT2Model", GPT2, 2, ""),
        ("GPT2LMHeadModel", GPT2, 1, "transformer.wte"),
        ("BertModel", TEXT, 3, ""),
        ("BertForMaskedLM", TEXT, 2, "bert.embeddings.word_embeddings"),
        ("T5EncoderModel", T5, 2, ""),
        ("T5ForConditionalGeneration", T5, 2, "shared, encoder.embed_tokens, decoder.embed_tokens"),
        ("CLIPModel", CLIP, 3, ""),
        ("DebertaModel", DEBERTA, 3, ""),
        ("DebertaV2Model", DEBERTA | {"norm_rel_ebd": "layer_norm"}, 3, ""),
    ],
)
@torch.no_grad()  # or attention takes another kernel for a bias that has a gradient
def test_hugging_face(
    client: hotrow.Client,
    transformers: object,
    tmp_path: Path,
    name: str,
    config: dict,
    moved: int,
    tied: str,
) -> None:
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**config)).eval()
    inputs = {"input_ids": IDS}
    if name == "CLIPModel":
        inputs["pixel_values"] = torch.randn(2, 3, 4, 4)
    elif name == "T5ForConditionalGeneration":
        inputs["decoder_input_ids"] = IDS
    expected, state = model(**inputs)[0], copy.deepcopy(model.state_dict())
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        ht.offload(model, client)
    left = [str(each.message).split(": ")[-1] for each in told if "tied" in str(each.message)]
    assert len(client.tables()) == moved and left == ([tied] if tied else [])
    same(model(**inputs)[0], expected)
    model.save_pretrained(tmp_path)
    same(kind.from_pretrained(tmp_path).state_dict(), state)
    model.load_state_dict(state)
    same(ht.restore(model)(**inputs)[0], expected)


def test_gpt2_writes_the_same(client: hotrow.Client, transformers: object, tmp_path: Path) -> None:
    if not os.environ.get("HOTROW_TEST_GPT2"):
        pytest.skip("HOTROW_TEST_GPT2 names no file")
    (tmp_path / "model.safetensors").symlink_to(os.environ["HOTROW_TEST_GPT2"])
    transformers.GPT2Config().save_pretrained(tmp_path)
    model = transformers.GPT2LMHeadModel.from_pretrained(tmp_path)
    counting = torch.tensor([[16, 362, 513, 604]])  # "1 2 3 4"
    expected = model(counting).logits
    with pytest.warns(UserWarning, match="tied to lm_head.weight: transformer.wte$"):
        ht.offload(model, client)
    same(model(counting).logits, expected)
    assert list(client.tables()) == ["transformer.wpe"]
    assert model.generate(counting, max_new_tokens=2)[0, 4:].tolist() == [642, 718]  # " 5 6"


def test_a_shared_table_is_saved_once(client: hotrow.Client) -> None:
    model = nn.ModuleList([nn.Embedding(9, 4), nn.Embedding(9, 4), nn.Embedding(9, 4)])
    model[2].weight = model[0].weight
    expected = {name: each.clone() for name, each in model.state_dict().items()}
    torch.save(ht.offload(model, client).state_dict(), file := io.BytesIO())
    saved = torch.load(io.BytesIO(file.getvalue()))
    torch.testing.assert_close(dict(saved), expected, rtol=0, atol=0)
    assert saved["0.weight"].data_ptr() == saved["2.weight"].data_ptr()


def test_a_model_that_asks_for_the_class_of_a_table(client: hotrow.Client) -> None:
    class Features(nn.ModuleList):
        def forward(self, ids: torch.Tensor) -> list[torch.Tensor]:
            rows = [table(ids).sum(1) for table in self if isinstance(table, nn.Embedding)]
            return rows + [table(ids) for table in self if isinstance(table, nn.EmbeddingBag)]

    theirs = Features([nn.EmbeddingBag(9, 4), nn.Embedding(9, 4)])
    ours = ht.offload(copy.deepcopy(theirs), client)
    assert not list(ours.parameters())
    torch.testing.assert_close(ours(IDS), theirs(IDS))
