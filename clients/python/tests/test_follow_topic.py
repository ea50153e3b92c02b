"""python -m hotrow follow, for a Kafka topic."""

import base64
import json
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import msgpack
import numpy as np
import pytest
from conftest import eventually, python_blocks
from following import Follower, Topic, follow, positions

import hotrow

pytest.importorskip("confluent_kafka", reason="there is no confluent-kafka")
pytest.importorskip("orjson", reason="there is no orjson")

from hotrow._follow import _kafka, _records, _targets, _topic

Once = Callable[..., str | None]


@pytest.fixture
def topic(monkeypatch: pytest.MonkeyPatch) -> Iterator[Topic]:
    # The mock answers an idle fetch only at the end of this time.
    monkeypatch.setitem(_kafka._DEFAULTS, "fetch.wait.max.ms", "5")
    yield Topic()


@pytest.fixture
def once(client: hotrow.Client, topic: Topic) -> Once:
    client.create("t", 2, 100)
    return lambda *flags, table="t": follow(client.socket, table, "--once", *topic.flags, *flags)


def add(id: int, amount: float = 1, **fields: object) -> dict:
    return {"op": "add", "id": id, "values": [amount, 0]} | fields


def sums(client: hotrow.Client, *ids: object, table: str = "t") -> list[float]:
    return client.rows(table, list(ids))[:, 0].tolist()


def tensor(values: object, dtype: str) -> dict:
    array = np.array(values, dtype)
    return {"dtype": dtype, "shape": array.shape, "data": array.tobytes()}


def test_each_form_of_record_applies_once_and_in_order(client, topic, once) -> None:
    topic.send({"id": 1, "values": [5, 0]}, add(1), add(1, 2), {"id": "2", "values": [7, 0]})
    topic.send({"op": "delete", "ids": [2]}, add(2, 3), {"ids": [], "values": []})
    topic.send({"values": [8, 0]}, key="3", partition=1)
    topic.send({"values": [9, 0]}, None, key="4", partition=1)
    many = {
        "op": "add",
        "ids": tensor([5, 6], "int32"),
        "values": tensor([[1, 0], [2, 0]], "float16"),
    }
    topic.send(msgpack.packb(many), msgpack.packb(add(5)), partition=3)
    topic.send(b"\0\0\0\0\7" + json.dumps(add(7, table="t")).encode(), partition=3)
    for _ in range(2):
        assert once() is None
        assert sums(client, 1, 2, 3, 4, 5, 6, 7) == [8, 3, 8, 0, 2, 2, 1]
        assert client.get("t", [3, 4]).found == [True, False]
        assert positions(client) == {"rows/0": 7, "rows/1": 3, "rows/3": 3}


def test_the_manuals_producer(client, topic, once) -> None:
    names = {}
    exec(python_blocks("guides/streams.md")[-1], names)
    names["send_rows"](topic.producer, "rows", 2, np.array([4, 9]), np.array([[1.5, 0], [2, 0]]))
    topic.send()
    assert once() is None
    assert sums(client, 4, 9) == [1.5, 2]


def test_string_keys_tags_and_attributes(client, topic, once) -> None:
    client.create("s", 2, keys="string", attributes={"price": "float", "in": "string_set"})
    topic.send({"values": [1, 0], "tags": 2**63, "attributes": {"price": 2, "in": ["de"]}}, key="é")
    topic.send({"ids": ["7", "b"], "values": [[2, 0], [3, 0]], "attributes": {"price": [4, 5]}})
    topic.send({"id": "7", "attributes": {"price": None}}, {"id": "7", "attributes": {"in": []}})
    topic.send(None, key="b")
    topic.send(add(7))
    assert "offset 5: the keys of s are strings" in once(table="s")
    records = client.get("s", ["é", "7", "b"])
    assert records.found == [True, True, False] and records.tags.tolist() == [2**63, 0, 0]
    assert records.attributes == {"price": [2, None, None], "in": [["de"], [], None]}


def test_ids_keep_all_64_bits(client, topic, once) -> None:
    client.create("s", 2, keys="sparse")
    topic.send(add(2**64 - 2), add(-2), add(str(2**53 + 1)), add(2**53, 5))
    topic.send({"op": "add", "values": [1, 0]}, key=(-2).to_bytes(8, "big", signed=True))
    assert "is no decimal number; see --key-format" in once(table="s")
    assert once("--key-format", "int64", table="s") is None
    assert sums(client, -2, 2**53 + 1, 2**53, table="s") == [3, 1, 5]


BAD = [
    (b"", "neither JSON nor"),
    (b'{"id": 1', "neither JSON nor"),
    (b"[" * 100_000, "neither JSON nor"),
    (b"\x81\xa2id\xdd\xff\xff\xff\xff", "neither JSON nor"),
    (b"\x81\x90\x01", "neither JSON nor"),
    (b"\0\0\0\0\1\2a", "Avro"),
    (b"[1]", "must be an object"),
    (None, "no id, no ids and no key"),
    ({"id": 1, "value": [1, 0]}, "'value' is no known field"),
    ({"id": 1}, "set needs values"),
    (add(1, op="delete"), "delete takes no values"),
    (add(1, op=["add"]), "op must be"),
    (add(1, ids=[1]), "both id and ids"),
    (add(1, table="u"), "for the table 'u'"),
    (add(1.0), "integer of 64 bits"),
    (add(True), "integer of 64 bits"),
    (add(2**64 + 1), "integer of 64 bits"),
    (add(1, "1"), "array of numbers"),
    (add(1, None), "array of numbers"),
    (add(1, values=[True, False]), "array of numbers"),
    (add(1, 10**400), "array of numbers"),
    (msgpack.packb(add(1, values=b"ab")), "array of numbers"),
    (msgpack.packb(add(1, values=tensor([[1, 0]], "float32"))), "shape [2], not [1, 2]"),
    (msgpack.packb(add(1, values={"shape": [2], "data": bytes(8)})), "needs a dtype"),
    ({"ids": {"shape": []}, "values": []}, "needs a dtype"),
    (add(1, values=[1]), "shape [2], not [1]"),
    ({"ids": [1, 2], "values": [[1, 0], [1]]}, "equally long"),
    ({"ids": [1, 2], "values": [1, 0, 1, 0]}, "shape [2, 2]"),
    ({"ids": [1, 2], "tags": [1]}, "2 ids, but 1 entries"),
    (msgpack.packb(add(1, values=tensor([1], "float32") | {"shape": [2]})), "data of that size"),
    (add(1, attributes=[1]), "attributes must be"),
    (add(1, attributes={"absent": 1}), "absent"),
    (add(1, attributes={"\ud800": 2**70}), "cannot send"),
    (add(100), "100"),
    (add(-1), "-1"),
    (add(1, 1e300), "float32"),
]


def test_a_bad_record_stops_it_at_its_offset(client, topic, once) -> None:
    topic.send(*[add(1)] * 5, add(100), *[add(1)] * 3, b"?", add(1), partition=2)
    for _ in range(2):
        assert "topic rows, partition 2, offset 5: " in once()
        assert sums(client, 1) == [5] and positions(client) == {"rows/2": 5}


def test_every_table_gets_what_lies_before_a_bad_record(client, topic, once) -> None:
    for name in "m/a", "m/b", "m/c":
        client.create(name, 2, 100)
    topic.send(add(1, table="a"), add(1, table="b"), add(1, table="c"))
    topic.send(add(1, None, table="b"), add(1, table="b"), add(100, table="a"))
    assert "offset 3: values must be" in once("--all", table="m")
    assert [sums(client, 1, table=f"m/{name}") for name in "abc"] == [[1]] * 3


def test_records_of_one_kind_are_one_write(client, topic, once, monkeypatch) -> None:
    sizes, read_batch = [], _records.read_batch
    monkeypatch.setattr(
        "hotrow._follow._batches.read_batch",
        lambda records, *more: sizes.append(len(records)) or read_batch(records, *more),
    )
    lone = {"values": [4, 0], "op": "add", "tags": None, "attributes": {}}
    records = [add(1), add("2"), {"op": "add", "ids": [1, 2], "values": [[1, 0], [2, 0]]}, lone]
    records += [msgpack.packb(add(n, values=tensor([n, 0], "float16"))) for n in (4, 5)]
    topic = Topic(linger_ms=1000)  # One batch of the producer's is one fetch.
    topic.send(*records, key="3")
    assert once(*topic.flags) is None and sums(client, 1, 2, 3, 4, 5) == [2, 3, 4, 4, 5]
    assert sizes == [4, 2]


def test_json_may_have_infinities() -> None:
    assert _records.decode(json.dumps(add(1, -np.inf)).encode())["values"] == [-np.inf, 0]


def test_bad_records_are_set_aside_whole(client, topic, once, tmp_path: Path) -> None:
    for value, _ in BAD:
        topic.put(add(1))
        topic.put(value, headers={"from": "test"})
    topic.send()
    (tmp_path / "file").touch()
    assert "offset 1 cannot be set aside" in once("--set-aside", tmp_path / "file")
    assert once("--set-aside", tmp_path / "aside") is None
    assert sums(client, 1) == [len(BAD)] and positions(client) == {"rows/0": 2 * len(BAD)}
    assert len(list((tmp_path / "aside").iterdir())) == len(BAD)
    for place, (value, cause) in enumerate(BAD):
        note = json.loads((tmp_path / "aside" / f"rows%2F0-{2 * place + 1}.json").read_text())
        kept = note["value"] if value is None else base64.b64decode(note["value"])
        assert cause in note["error"] and note["headers"] == {"from": "dGVzdA=="}
        assert kept == (json.dumps(value).encode() if isinstance(value, dict) else value)
    assert once() is None


@pytest.mark.parametrize("overlap", [2, 9])
def test_a_batch_with_other_boundaries_comes_between(client, topic, once, monkeypatch, overlap):
    """As the last write of a killed follower may, or that of a second one."""
    topic.send(*[add(1)] * 5, {"id": 2, "values": [1, 0]}, *[add(1)] * 5)
    write = _targets.Targets.write

    def write_late(*arguments: object) -> None:
        adds = overlap - (overlap > 5)
        client.update("t", [1], [[adds, 0]], op="add", source="rows/0", position=overlap)
        write(*arguments)

    monkeypatch.setattr(_targets.Targets, "write", write_late)
    assert once() is None
    assert sums(client, 1) == [10] and positions(client) == {"rows/0": 11}


def test_a_swap_gets_what_it_lacks_and_signals_end_it(client, daemon, topic, once) -> None:
    topic.send(add(1), add(1))
    assert once() is None
    client.snapshot("t", daemon.folder / "early.safetensors", replace=True)
    with Follower(client.socket, "t", *topic.flags) as follower:
        topic.send(add(1), partition=1)
        topic.send(add(1))
        eventually(lambda: sums(client, 1) == [4])
        client.load("t", daemon.folder / "early.safetensors", replace=True)
        eventually(lambda: positions(client) == {"rows/0": 3, "rows/1": 1})
        assert sums(client, 1) == [4]
        client.drop("t")
        topic.send(add(1))
        client.create("t", 2, 100)
        eventually(lambda: sums(client, 1) == [5])
        follower.process.send_signal(signal.SIGTERM)
        assert follower.process.wait(30) == 0


def test_each_table_of_a_model_has_its_own_place(client, topic, once, caplog) -> None:
    client.create("m/a", 2, 10)
    client.create("m/quiet", 2, keys="string")
    topic.send(add(1, table="a"), add(1, table="b"), add(2, table="b"))
    topic.send(None, key="2", headers={"table": "b"})
    assert once("--all", table="m") is None
    assert caplog.text.count("passing over the records for 'b'") == 1
    client.create("m/b", 2, 10)
    assert once("--all", table="m/") is None
    assert sums(client, 1, table="m/a") + sums(client, 1, 2, table="m/b") == [1, 1, 0]
    assert positions(client, "m/quiet") == {"rows/0": 4} and positions(client) == {}
    topic.send(add(1))
    assert "offset 4: it names no table" in once("--all", table="m")


def outlast_retention(topic: Topic) -> None:
    """The mock keeps 5 MiB of a partition."""
    for _ in range(8):
        topic.send(json.dumps(add(2)) + " " * 900_000)


def test_records_that_retention_has_removed_are_not_passed_over(client, topic, once) -> None:
    topic.send(add(1))
    assert once() is None
    outlast_retention(topic)
    assert "t lacks offsets 1 to 3 of rows/0, which are gone" in once()
    assert sums(client, 1, 2) == [1, 0]
    assert once("--accept-loss") is None
    assert sums(client, 1, 2) == [1, 5] and once() is None


def test_retention_overtakes_a_follower_that_runs(client, topic, once, monkeypatch) -> None:
    topic.send(add(1))
    read_from = _kafka.Reader.read_from

    def read_late(*arguments: object) -> None:
        outlast_retention(topic)
        read_from(*arguments)

    monkeypatch.setattr(_kafka.Reader, "read_from", read_late)
    assert "t lacks offsets 0 to 3" in once()
    assert sums(client, 1, 2) == [0, 0]


def test_a_table_that_has_it_all_skips_to_the_end(client, topic, once) -> None:
    topic.send(add(1), add(1), partition=3)
    assert follow(client.socket, "t", "--skip-to-end", *topic.flags) is None
    assert client.tables()["t"]["positions"] == {"rows/3": 2, "#epoch3:rows": 1}
    topic.send(add(1), partition=3)
    assert once() is None
    assert sums(client, 1) == [1]


def test_a_topic_that_was_made_anew_needs_a_new_source(client, topic, once) -> None:
    client.delete("t", [], source="rows/1", position=50)
    topic.send(add(1), partition=1)
    assert "t is at offset 50 of rows/1, which ends at 1" in once()
    assert once("--source", "second") is None
    assert sums(client, 1) == [1] and positions(client) == {"rows/1": 50, "second/1": 1}


def test_a_topic_that_was_made_anew_and_refilled_stops_it(client, topic, once) -> None:
    topic.send(add(1), timestamp=1000)
    assert once() is None
    (other := Topic()).send(add(1), add(2), add(2), timestamp=2000)
    for flags in ["--once"], ["--skip-to-end"], ["--once", "--accept-loss"]:
        message = follow(client.socket, "t", *other.flags, *flags)
        assert "t has had another record at offset 0 of partition 0" in message
    assert sums(client, 1, 2) == [1, 0] and positions(client) == {"rows/0": 1}
    (mirror := Topic()).send(add(1), add(2), timestamp=1000)
    assert follow(client.socket, "t", "--once", *mirror.flags) is None
    assert sums(client, 1, 2) == [1, 1]
    assert follow(client.socket, "t", "--once", *other.flags, "--source", "new") is None
    assert sums(client, 1, 2) == [2, 3]


def test_a_topic_that_is_made_anew_under_a_follower_stops_it(client, topic, once, monkeypatch):
    topic.send(add(1))
    monkeypatch.setattr(_topic, "UPKEEP_SECONDS", 0)
    step = _topic.Topic.step

    def step_and_change(stream: _topic.Topic) -> bool:
        step(stream)
        if positions(client):
            monkeypatch.setattr(_topic, "_content", lambda _: b"another")
            assert next(turns), "it goes on"
        return False

    turns = iter([True, True, False])
    monkeypatch.setattr(_topic.Topic, "step", step_and_change)
    assert "t has had another record at offset 0" in follow(client.socket, "t", *topic.flags)


@pytest.mark.parametrize("kept", [1, 2])
def test_a_partition_that_was_cut_short_and_refilled_stops_it(
    client, topic, once, monkeypatch, kept
) -> None:
    """The mock's leader never changes, so this gives a new one the records from `kept` on."""
    topic.send(add(1), add(1))
    assert once() is None
    topic.send(add(2))
    epoch = _topic._epoch
    monkeypatch.setattr(_topic, "_epoch", lambda m: epoch(m) + (m.offset() >= kept))
    if kept < 2:
        assert "rows/0 was cut short before offset 2" in once() and sums(client, 2) == [0]
    assert once(*["--accept-loss"] * (kept < 2)) is None
    topic.send(add(2))
    assert once() is None and sums(client, 1, 2) == [2, 2]


def test_a_table_without_room_for_the_partitions_stops_it(client, topic, once, tmp_path) -> None:
    for number in range(1016):
        client.delete("t", [], source=f"other/{number}", position=1)
    for partition in range(4):
        topic.send(add(1), partition=partition)
    assert once("--set-aside", tmp_path) is None and sums(client, 1) == [4]
    assert "t would have 1032 sources" in once("--set-aside", tmp_path, "--source", "second")
    assert sums(client, 1) == [4] and not list(tmp_path.iterdir())


def test_sources_that_run_out_meanwhile_make_no_record_bad(
    client, topic, once, tmp_path, monkeypatch
) -> None:
    for number in range(1024):
        client.delete("t", [], source=f"other/{number}", position=1)
    topic.send(add(1))
    monkeypatch.setattr(_topic.RecordMarks, "check_room", lambda *_: None)
    monkeypatch.setattr(_topic.RecordMarks, "mark", lambda *_: None)
    assert "t has 1024 sources, and no room for rows/0" in once("--set-aside", tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_new_partition_is_read_from_its_start(client, topic, once, monkeypatch) -> None:
    topic.send(add(1))
    topic.send(add(1), partition=3)
    partitions, early = _kafka.Reader.partitions, [[0, 1]]
    monkeypatch.setattr(_kafka.Reader, "partitions", lambda r: (early or [partitions(r)]).pop())
    monkeypatch.setattr(_topic, "UPKEEP_SECONDS", 0)
    assert once() is None
    assert sums(client, 1) == [2]


def test_the_position_passes_the_markers_of_transactions(client, topic, once, tmp_path) -> None:
    """The mock does not tell a consumer what was aborted, so that is left to the setting."""
    producer = topic.kafka.Producer({"bootstrap.servers": topic.brokers, "transactional.id": "x"})
    producer.init_transactions(30)
    for _ in range(2):
        producer.begin_transaction()
        producer.produce("rows", json.dumps(add(1)), partition=0)
        producer.commit_transaction(30)
    producer.close()
    # The mock's markers have no checksum, so they also stand for records that were damaged.
    assert "offset 1 (66 bytes) failed CRC32C" in once("--timeout", 0.01)
    assert sums(client, 1) == [1] and positions(client) == {"rows/0": 1}
    (tmp_path / "settings").write_text("check.crcs=false")
    assert once("--kafka-config", tmp_path / "settings") is None
    assert sums(client, 1) == [2] and positions(client) == {"rows/0": 4}
    assert _kafka.read_settings(topic.brokers, None)["isolation.level"] == "read_committed"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("isolation.level = read_uncommitted", "line 1: the follower needs isolation.level="),
        ("# a comment\n\nhunter2", "line 3: expected NAME=VALUE"),
        ("sasl.pasword=hunter2", 'No such configuration property: "sasl.pasword"'),
        ("security.protocol=ssl\nssl.ca.location=/absent.pem", "ssl.ca.location failed"),
        (  # The mock has no TLS, so with these it must not be read.
            "security.protocol=SASL_SSL\r\nsasl.mechanism=PLAIN\nsasl.username=u\n"
            "sasl.password=hunter2",
            "gave up after 0.01 s: topic rows",
        ),
    ],
)
def test_settings(client, topic, once, tmp_path, caplog, monkeypatch, lines, cause) -> None:
    monkeypatch.setattr(_kafka, "_QUERY_SECONDS", 0.1)
    topic.send(add(1))
    (tmp_path / "settings").write_text(lines)
    message = once("--kafka-config", tmp_path / "settings", "--timeout", 0.01)
    assert cause in message and "hunter2" not in message + caplog.text
    assert sums(client, 1) == [0]


def test_a_broker_that_is_down_does_not_fill_the_log(topic, once, caplog, monkeypatch) -> None:
    monkeypatch.setattr(_kafka, "_QUERY_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        message = once("--kafka", f"127.0.0.1:{deaf.getsockname()[1]}", "--timeout", 0.5)
    assert "gave up after 0.5 s" in message
    told = [record.message for record in caplog.records if record.name.startswith("hotrow")]
    assert 1 <= sum("Connection refused" in line for line in told) <= 2


def test_what_is_absent_is_named(client, topic, once, monkeypatch) -> None:
    assert "there is no table u" in once("--timeout", 0.01, table="u")
    assert "Unknown topic" in once("--timeout", 0.01, "--topic", "absent")
    assert "cannot name a source" in once("--source", '"')
    assert "--settle needs --folder" in once("--settle", 0)
    monkeypatch.delitem(sys.modules, _kafka.__name__)
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    assert "pip install 'confluent-kafka" in once()
