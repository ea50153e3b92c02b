"""The code of the guides to a shop and to semantic search."""

import asyncio
import os
import re
from typing import Any

import numpy as np
import pytest
from conftest import PROJECT, python_blocks

import hotrow


def run_guide(page: str, client: hotrow.Client) -> dict[str, Any]:
    names: dict[str, Any] = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOTROW_SOCKET", client.socket)
        patch.chdir(PROJECT.parent.parent)
        for block in python_blocks(page):
            exec(block, names)
    names["client"].close()
    return names


def test_the_shop_prints_what_it_says(client: hotrow.Client, capsys: pytest.CaptureFixture) -> None:
    run_guide("guides/shop.md", client)
    said = re.findall(r"^print\(.*  # (.*)", "".join(python_blocks("guides/shop.md")), re.MULTILINE)
    assert said and capsys.readouterr().out.splitlines() == said


def test_the_async_client_asks_the_shop_for_everything_at_once(client: hotrow.Client) -> None:
    run_guide("guides/shop.md", client)

    async def search() -> hotrow.TopK:
        async with hotrow.AsyncClient(client.socket) as other:
            return await other.topk(
                "shop",
                3,
                np.eye(3),
                query_offsets=np.array([0, 2, 2, 3]),
                where=[{"price": {"$lt": np.float32(130)}}, None, {"brand": {"$ne": "plaza"}}],
                boost={"attribute": "rating", "weight": 2},
                group={"attribute": "category", "limit": 2},
                threshold=10.5,
            )

    best = asyncio.run(search())
    assert best.names == [["boot", "jogger", "fleece"], [None] * 3, ["fleece", None, None]]
    assert best.scores[0].tolist() == [18, 16, 15] and best.counts.tolist() == [3, 0, 1]


@pytest.fixture
def minilm(monkeypatch: pytest.MonkeyPatch) -> None:
    """Has the guide read the model from its folder, so that the test needs no network."""
    folder = os.environ.get("HOTROW_TEST_MINILM")
    if not folder:
        pytest.skip("HOTROW_TEST_MINILM names no folder")
    pytest.importorskip("torch", reason="PyTorch is not installed")
    pytest.importorskip("faiss", reason="Faiss is not installed")
    transformers = pytest.importorskip("transformers", reason="Transformers is not installed")
    folders = {"sentence-transformers/all-MiniLM-L6-v2": folder}
    for kind in transformers.AutoTokenizer, transformers.AutoModel:
        load = kind.from_pretrained
        monkeypatch.setattr(kind, "from_pretrained", lambda name, load=load: load(folders[name]))


def test_semantic_search_agrees_with_faiss(client: hotrow.Client, minilm: None) -> None:
    guide = run_guide("guides/semantic-search.md", client)
    keys, vectors = guide["keys"], guide["vectors"]
    assert len(keys) > 40
    assert [names[0].split("#")[0] for names in guide["best"].names] == ["durability", "deploy"]

    products = (vectors.astype(np.float64) @ guide["wordings"].T).max(1)
    by_page = {}
    for row in np.argsort(-products):
        by_page.setdefault(guide["pages"][row], keys[row])
    assert guide["by_page"].names == [list(by_page.values())[:3]]

    scores, rows = guide["index"].search(vectors, len(keys))
    found = client.topk("manual", len(keys), vectors, exclude=["notes#0"])
    np.testing.assert_allclose(found.scores, scores, atol=1e-5)
    gaps = np.diff(-scores, prepend=-np.inf, append=np.inf)
    apart = np.minimum(gaps[:, :-1], gaps[:, 1:]) > 2e-5
    assert apart.mean() > 0.9
    assert (np.array(found.names) == np.array(keys)[rows])[apart].all()
