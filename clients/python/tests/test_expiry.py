import asyncio
import json
import subprocess
import time
from socket import create_server

import numpy as np
import pytest
from conftest import BUILD, eventually, python_blocks

import hotrow


def test_the_guide(client):
    exec(python_blocks("guides/expiry.md")[0], {"client": client})
    described = client.tables()["sessions"]
    assert (described["ttl_s"], described["max_rows"], described["rows"]) == (3600, 2, 2)
    assert client.stats()["tables"]["sessions"]["displaced"] == 1


def test_rows_go_on_time_for_attached_readers_too(start_daemon):
    with hotrow.Client(start_daemon().socket) as client:
        client.create("t", dim=1, keys="sparse", ttl_s=1, max_rows=2000)
        with client.attach("t") as attached:
            ids = np.arange(3000)
            start = time.monotonic()
            client.update("t", ids, np.ones((3000, 1), np.float32))
            written = time.monotonic()
            assert attached.rows("t", ids)[:, 0].tolist() == [0] * 1000 + [1] * 2000
            eventually(lambda: not attached.rows("t", ids).any())
            assert start + 1 <= time.monotonic() < written + 2
        eventually(lambda: client.stats()["tables"]["t"]["expired"] == 2000)


def test_the_async_client_the_command_and_the_configuration_name_them_alike(start_daemon, tmp_path):
    np.save(tmp_path / "rows.npy", np.ones((3, 1), np.float32))
    np.save(tmp_path / "ids.npy", np.array([7, 8, 9]))
    (tmp_path / "hotrow.conf").write_text(
        "[table configured]\npath = rows.npy\nids_path = ids.npy\nttl_s = 60\nmax_rows = 2\n"
    )
    socket = start_daemon("--config", str(tmp_path / "hotrow.conf")).socket

    async def create():
        async with hotrow.AsyncClient(socket) as client:
            await client.create("async", dim=1, keys="sparse", ttl_s=60, max_rows=2)
            assert (await client.rows("configured", [7, 8, 9])).tolist() == [[0], [1], [1]]

    def command(words):
        line = [BUILD / "bin/hotrow", "--socket", socket, *words.split()]
        return subprocess.run(line, capture_output=True, text=True, check=True).stdout

    asyncio.run(create())
    command("create command --dim 1 --sparse --ttl-s 60 --max-rows 2")
    tables = json.loads(command("tables --json"))["tables"]
    assert [(table["ttl_s"], table["max_rows"]) for table in tables.values()] == [(60, 2)] * 3
    assert command("tables").count("rows last 60 s  at most 2 rows") == 3
    assert json.loads(command("stats --json"))["tables"]["configured"]["displaced"] == 1


@pytest.mark.parametrize("option", ["ttl_s", "max_rows"])
@pytest.mark.parametrize("temporary", [False, True])
def test_a_remote_table_refuses_them_by_name(start_daemon, option, temporary):
    with create_server(("127.0.0.1", 0)) as silent_store:
        daemon = start_daemon("--remote", f"redis://127.0.0.1:{silent_store.getsockname()[1]}")
        options = {"remote": True, "temporary": temporary, option: 5}
        with hotrow.Client(daemon.socket) as client, pytest.raises(hotrow.BadRequest, match=option):
            client.create("t", dim=1, keys="sparse", **options)


@pytest.mark.parametrize("op", ["set", "add"])
@pytest.mark.parametrize("keys", ["sparse", "string"])
def test_a_repeated_id_counts_as_written_where_it_comes_last(start_daemon, op, keys):
    daemon = start_daemon("--state-dir", "state")
    key = str if keys == "string" else int
    ids, every = [key(n) for n in (1, 2, 3, 2, 4, 5, 1)], [key(n) for n in range(1, 7)]
    places = list(range(1, 8))
    with hotrow.Client(daemon.socket) as client:
        client.create("t", 1, keys=keys, max_rows=4, attributes={"place": "int"})
        values = np.array(places, np.float32)[:, None]
        client.update("t", ids, values, op=op, tags=places, attributes={"place": places})
        sums = [8, 6, 0, 5, 6, 0] if op == "add" else [7, 4, 0, 5, 6, 0]
        assert client.rows("t", every)[:, 0].tolist() == sums
    daemon.kill()
    daemon.start()
    with hotrow.Client(daemon.socket) as client:
        client.update("t", [key(6)], [[9]])
        records = client.get("t", every)
        assert records.tags.tolist() == [7, 0, 0, 5, 6, 0]
        assert list(records.attributes["place"]) == [7, None, None, 5, 6, None]
