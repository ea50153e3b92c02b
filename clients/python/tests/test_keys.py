"""String keys, get and scan."""

import asyncio

import numpy as np
import pytest

import hotrow
from hotrow import Feature, IdLists, Jagged

KEYS = ["hat", "", "7", "007", "tab\tand\nline", "größe 😀", b"\xff\xfe", "x" * 1024]
ROWS = np.arange(1, 2 * len(KEYS) + 1, dtype=np.float32).reshape(-1, 2)


@pytest.fixture
def shop(client):
    client.create("shop", 2, keys="string", attributes={"price": "int"})
    prices = list(range(len(KEYS)))
    client.update("shop", KEYS, ROWS, tags=prices, attributes={"price": prices})
    return client


def scan_all(client, table, **arguments):
    pages = [client.scan(table, **arguments)]
    while pages[-1].cursor:
        pages.append(client.scan(table, pages[-1].cursor, **arguments))
    return pages


def test_every_form_of_lookup_takes_keys(shop):
    assert shop.tables()["shop"]["keys"] == "string"
    np.testing.assert_array_equal(shop.rows("shop", KEYS), ROWS)
    np.testing.assert_array_equal(shop.rows("shop", "hat"), ROWS[0])
    np.testing.assert_array_equal(shop.rows("shop", np.array([["7"], ["007"]])), ROWS[[[2], [3]]])
    assert shop.rows("shop", []).shape == (0, 2)

    bags = Feature("shop", [None, b"hat", "cap", "7"], lengths=[2, 2], pool="mean")
    for result in shop.lookup(bags), shop.lookup(shop.prefetch(bags)):
        assert (result.outputs[0].tolist(), result.missing) == ([[1, 2], [2.5, 3]], [1])
    jagged = Jagged(("hat", "", "7"), lengths=[1, 2])
    outputs = shop.lookup([Feature("shop", pool="sum")] * 2, jagged=jagged).outputs
    assert [output.tolist() for output in outputs] == [[[1, 2]], [[8, 10]]]


def test_topk_gives_names(shop):
    assert shop.topk("shop", 9, [1, 0]).names == [[*reversed(KEYS), None]]
    lists = IdLists(["7", "hat", "", "cap"], [0, 3, 4])
    found = shop.topk("shop", 2, query_ids=["hat", "7"], candidates=lists, exclude=["7"])
    assert found.names == [["", "hat"], [None, None]]
    assert shop.topk("shop", 2, [1, 0], where={"price": 2}).names == [["7", None]]


def test_a_large_batch(client):
    keys = [f"sku-{number}" for number in range(70_000)]
    rows = np.arange(len(keys), dtype=np.float32)[:, None]
    client.create("shop", 1, keys="string")
    client.update("shop", keys, rows)
    np.testing.assert_array_equal(client.rows("shop", np.array(keys)), rows)
    assert client.topk("shop", 5000, [1]).names == [keys[:-5001:-1]]
    assert sorted(name for page in scan_all(client, "shop") for name in page.names) == sorted(keys)


def test_get_and_scan(shop):
    shop.delete("shop", ["7"])
    got = shop.get("shop", ["007", "7", None])
    assert (got.found, got.tags.tolist()) == ([True, False, False], [3, 0, 0])
    assert got.attributes == {"price": [3, None, None]}
    pages = scan_all(shop, "shop", limit=2, where={"price": {"$lt": 5}})
    assert [len(page.ids) for page in pages] == [2, 2]
    assert {name for page in pages for name in page.names} == set(KEYS[:5]) - {"7"}


def test_get_and_scan_of_numbers_in_asyncio(client, items):
    async def browse():
        async with hotrow.AsyncClient(client.socket) as other:
            return await other.get("items", [4999, 5000, -1]), await other.scan("items")

    got, page = asyncio.run(browse())
    assert (got.found, got.attributes) == ([True, False, False], {})
    assert (page.ids.tolist(), page.names) == (list(range(1000)), None)
    with pytest.raises(hotrow.BadRequest, match="limit is 0"):
        client.scan("items", limit=0)
    with pytest.raises(hotrow.TooLarge, match="limit is"):
        client.scan("items", limit=1 << 40)


@pytest.mark.parametrize(
    ("ids", "error", "words"),
    [
        (["hat", "x" * 1025], hotrow.TooLarge, r"ids\[1\] has 1025 bytes"),
        (["hat", "hat\0"], hotrow.BadRequest, r"ids\[1\] holds a NUL"),
        (["hat", 7], hotrow.BadRequest, r"ids\[1\] must be a string"),
        ([7, 8], hotrow.BadRequest, "has string keys"),
    ],
)
def test_what_is_no_key_is_refused_everywhere(shop, ids, error, words):
    for request in (
        lambda: shop.rows("shop", ids),
        lambda: shop.prefetch(Feature("shop", ids)),
        lambda: shop.update("shop", ids, ROWS[:2] + 1),
        lambda: shop.delete("shop", ids),
        lambda: shop.get("shop", ids),
        lambda: shop.topk("shop", 1, query_ids=ids),
        lambda: shop.topk("shop", 1, [1, 0], exclude=ids),
        lambda: shop.topk("shop", 1, [1, 0], candidates=ids),
    ):
        with pytest.raises(error, match=words):
            request()
    np.testing.assert_array_equal(shop.rows("shop", KEYS), ROWS)


def test_keys_are_only_for_their_tables(shop, items):
    for request in (
        lambda: shop.rows("items", ["7"]),
        lambda: shop.delete("items", ["7"]),
        lambda: shop.get("items", ["7"]),
        lambda: shop.topk("items", 1, query_ids=["7"]),
        lambda: shop.topk("items", 1, items[0], exclude=["7"]),
    ):
        with pytest.raises(hotrow.BadRequest, match="must be a number"):
            request()
    with pytest.raises(hotrow.OutOfBounds, match="padding"):
        shop.update("shop", [None], [[1, 2]])


def test_a_configured_table_keeps_its_keys_across_a_kill(start_daemon, tmp_path):
    (tmp_path / "words.txt").write_text("king 1 2\nqueen 3 4\n")
    (tmp_path / "conf").write_text(f"[table words]\npath = {tmp_path}/words.txt\nkeys = string\n")
    daemon = start_daemon("--config", f"{tmp_path}/conf", "--state-dir", f"{tmp_path}/state")
    with hotrow.Client(daemon.socket) as client:
        client.update("words", ["prince"], [[5, 6]])
        client.delete("words", ["king"])
        daemon.kill()
        daemon.start()
        assert client.topk("words", 3, [1, 0]).names == [["prince", "queen", None]]
