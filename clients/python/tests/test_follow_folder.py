"""python -m hotrow follow, for a folder of delta files."""

import json
import os
import shutil
import signal
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import Daemon, eventually, python_blocks
from following import Follower, follow, positions
from test_remote import flags, port  # noqa: F401

import hotrow
from hotrow._follow import _files, _folder, _history
from hotrow._follow._targets import Targets

save = pytest.importorskip("safetensors.numpy", reason="safetensors is not installed").save


@pytest.fixture
def folder(daemon: Daemon) -> Iterator[Path]:
    (path := daemon.folder / "deltas").mkdir()
    yield path
    shutil.rmtree(path)


@pytest.fixture
def once(client: hotrow.Client, folder: Path) -> Callable[..., str | None]:
    client.create("t", 2, 10_000)
    usual = ["--once", "--folder", folder, "--settle", 0.001, "--timeout", 0.01]
    return lambda *more, table="t": follow(client.socket, table, *usual, *more)


def delta(number: int, *tables: str, ids: object = None) -> bytes:
    """Sets row 0 and the row of its number to that number."""
    ids = np.array([0, number] if ids is None else ids)
    tensors = {"ids": ids, "rows": np.full((len(ids), 2), number, np.float32)}
    return save({f"{t}.{name}": of for t in tables for name, of in tensors.items()} or tensors)


def put(folder: Path, number: int, *tables: str, ids: object = None) -> None:
    (folder / f"v2-{number}.safetensors").write_bytes(delta(number, *tables, ids=ids))


def state(client: hotrow.Client, table: str = "t") -> tuple[int | None, list[int]]:
    """The position, which must be what row 0 holds last, and the numbers that were merged."""
    position = client.tables()[table]["positions"].get("deltas")
    rows = client.rows(table, np.arange(100))[:, 0]
    merged = (np.flatnonzero(rows[1:]) + 1).tolist()
    assert rows[0] == max(merged, default=0)
    return position, merged


def test_files_merge_by_their_numbers(client, folder, once, caplog) -> None:
    for number in range(1, 12):
        put(folder, number)
    for name in ".v2-12.safetensors", "v2-12.safetensors.tmp", "_SUCCESS", "v2-12.json":
        (folder / name).write_bytes(delta(12))
    assert once() is None
    assert state(client) == (11, list(range(1, 12)))
    assert caplog.text.count("passing over") == 1 and "over 'v2-12.json'" in caplog.text
    version = client.tables()["t"]["version"]
    assert once() is None and client.tables()["t"]["version"] == version


def test_the_manuals_trainer(client, folder, once) -> None:
    names = {}
    exec(python_blocks("guides/streams.md")[0], names)
    names["write_delta"](folder, 1, np.array([0, 1]), np.ones((2, 2), np.float32), np.array([5]))
    assert once() is None
    assert state(client) == (1, [1]) and client.get("t", [5]).found == [False]


def test_a_file_that_comes_early_waits(client, folder, once) -> None:
    put(folder, 1)
    put(folder, 3)
    assert "has number 3, but not 2" in once("--accept-loss")
    assert state(client) == (1, [1])
    put(folder, 2)
    assert once() is None and state(client) == (3, [1, 2, 3])


def test_files_that_were_cleared_away_are_not_passed_over(client, folder, once) -> None:
    put(folder, 5)
    assert "has number 5, but not 1" in once()
    assert once("--accept-loss") is None and state(client) == (5, [5])
    put(folder, 8)
    assert follow(client.socket, "t", "--skip-to-end", "--folder", folder) is None
    put(folder, 9)
    assert once() is None and state(client) == (9, [5, 9])


def test_a_half_written_file_waits(client, folder, once, tmp_path) -> None:
    whole, path = delta(1, ids=[0, 1, *range(100, 9000)]), folder / "1.safetensors"
    for length in 0, 5, 20, len(whole) - 1:
        path.write_bytes(whole[:length])
        assert "not written to its end" in once("--set-aside", tmp_path)
    path.write_bytes(whole[:-20_000])
    os.truncate(path, len(whole))
    assert "not written to its end" in once("--set-aside", tmp_path)
    assert state(client) == (None, []) and not list(tmp_path.iterdir())
    path.write_bytes(whole)
    assert once() is None and state(client) == (1, [1])


def test_a_file_must_rest(client, folder, once, monkeypatch) -> None:
    """It has its whole length from the start, and changes each time that the follower sleeps."""
    clock, contents = [0.0], [delta(1), *[delta(n) for n in range(2, 7)]]

    def sleep(seconds: float) -> None:
        clock[0] += 0.6
        if contents:
            path.write_bytes(contents.pop())
            os.utime(path, (clock[0], clock[0]))

    (path := folder / "1.safetensors").write_bytes(delta(9))
    for module in _files, _folder:
        monkeypatch.setattr(
            module, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: clock[0])
        )
    assert follow(client.socket, "t", "--once", "--folder", folder) is None
    assert state(client) == (1, [1])


def test_a_bad_file_stops_it_unless_set_aside(client, folder, once, tmp_path) -> None:
    put(folder, 1)
    put(folder, 2, ids=[2, 10_000])
    (folder / "v2-3.safetensors").write_text("<html>Not found</html>")
    put(folder, 4)
    assert "'v2-2.safetensors', position 2: " in once() and state(client) == (1, [1])
    assert once("--set-aside", tmp_path) is None and state(client) == (4, [1, 4])
    notes = [json.loads(path.read_text()) for path in sorted(tmp_path.iterdir())]
    assert [Path(note["path"]).name for note in notes] == ["v2-2.safetensors", "v2-3.safetensors"]
    assert len(list(folder.iterdir())) == 4


def test_numbers_must_be_distinct_and_above_0(client, folder, once) -> None:
    put(folder, 1)
    (folder / "v2-01.safetensors").write_bytes(delta(2))
    assert "have the same number" in once()
    (folder / "v2-01.safetensors").rename(folder / "v2-0.safetensors")
    assert "Have the trainer count from 1" in once() and state(client) == (None, [])


def test_the_tables_of_a_model_move_together(client, folder, once) -> None:
    for name in "m/a", "m/b":
        client.create(name, 2, 100)
    put(folder, 10, "a", "b")
    put(folder, 20, "a")
    put(folder, 30, "b")
    assert once("--all", "--allow-gaps", table="m") is None
    assert state(client, "m/a") == (30, [10, 20]) and state(client, "m/b") == (30, [10, 30])
    client.drop("m/b")
    client.create("m/b", 2, 100)
    version = client.tables()["m/a"]["version"]
    assert once("--all", "--allow-gaps", table="m") is None
    assert state(client, "m/b") == (30, [10, 30]) and client.tables()["m/a"]["version"] == version


@pytest.mark.parametrize("prefix", [False, True])
def test_a_table_that_is_replaced_just_before_a_merge(client, folder, once, monkeypatch, prefix):
    client.create("m/a", 2, 100)
    client.create("fresh", 2, 100)
    for number in 1, 2, 3:
        put(folder, number, *["a"] * prefix)
    merge = Targets.merge

    def merge_late(targets: Targets, source: str, position: int, path: Path) -> None:
        if position == 3 and "fresh" in client.tables():
            client.rename({"fresh": "m/a"}, replace=True)
        merge(targets, source, position, path)

    monkeypatch.setattr(Targets, "merge", merge_late)
    assert (once("--all", table="m") if prefix else once(table="m/a")) is None
    assert state(client, "m/a") == (3, [1, 2, 3])


def test_with_gaps_a_latecomer_stops_it(client, folder, once, capfd) -> None:
    with Follower(client.socket, "t", "--folder", folder, "--allow-gaps", "--settle", 0) as running:
        put(folder, 20)
        eventually(lambda: positions(client) == {"deltas": 20})
        put(folder, 10)
        assert running.process.wait(30) == 1
    assert "position 10: it came after number 20" in capfd.readouterr().err


def put_all(folder: Path, *numbers: int, ids: object = None) -> None:
    for number in numbers:
        put(folder, number, ids=ids)


def remove(folder: Path, *numbers: int) -> None:
    for number in numbers:
        (folder / f"v2-{number}.safetensors").unlink()


def copy_anew(folder: Path) -> None:
    time.sleep(0.015)  # The clock of files is coarse.
    for path in sorted(folder.iterdir(), reverse=True):
        content = path.read_bytes()
        path.unlink()
        path.write_bytes(content)


@pytest.mark.parametrize("meanwhile", ["nothing", "cleared", "copied", "cleared, copied", "killed"])
def test_a_latecomer_while_it_was_down_stops_it(client, folder, once, monkeypatch, meanwhile):
    put_all(folder, 10, 20, 30, 40)
    (early := folder / ".25").write_bytes(delta(25))
    assert once("--allow-gaps") is None
    put(folder, 50)
    if meanwhile == "killed":
        with monkeypatch.context() as patch:
            patch.setattr(Targets, "merge", lambda *_: sys.exit("killed"))
            assert once("--allow-gaps") == "killed"
    early.rename(folder / "v2-25.safetensors")
    if "cleared" in meanwhile:
        (folder / "v2-10.safetensors").unlink()
    if "copied" in meanwhile:
        copy_anew(folder)
    for _ in range(2):
        message = once("--allow-gaps", "--settle", 0)
        assert "'v2-25.safetensors', position 25: it came after number 40" in message
        assert state(client) == (40, [10, 20, 30, 40])
    (folder / "v2-25.safetensors").unlink()
    put(folder, 60, ids=[0, 25, 60])
    assert once("--allow-gaps") is None and state(client) == (60, [10, 20, 25, 30, 40, 50, 60])


def test_each_latecomer_is_set_aside_once(client, folder, once, tmp_path) -> None:
    put_all(folder, 10, 20)
    assert once("--allow-gaps") is None
    put_all(folder, 5, 15)
    assert once("--allow-gaps", "--set-aside", tmp_path) is None
    assert sorted(path.name for path in tmp_path.iterdir()) == ["deltas-15.json", "deltas-5.json"]
    assert once("--allow-gaps") is None and state(client) == (20, [10, 20])


@pytest.mark.parametrize("gaps", [[], ["--allow-gaps"]])
def test_clearing_or_copying_the_folder_is_no_fault(client, folder, once, gaps) -> None:
    put_all(folder, 3)
    put_all(folder, 2, 1)
    assert once(*gaps) is None
    (folder / "v2-1.safetensors").unlink()
    put_all(folder, 4)
    assert once(*gaps) is None
    copy_anew(folder)
    put_all(folder, 5)
    assert once(*gaps, "--settle", 0) is None
    (folder / "v2-2.safetensors").unlink()
    put_all(folder, 6, 7)
    assert follow(client.socket, "t", "--skip-to-end", "--folder", folder, *gaps) is None
    put_all(folder, 8)
    assert once(*gaps) is None and state(client) == (8, [1, 2, 3, 4, 5, 8])


@pytest.mark.parametrize("change", ["mode", "copy"])
def test_new_times_in_a_cleared_folder_make_no_file_late(client, folder, once, change):
    put_all(folder, 10, 20, 30, 40)
    assert once("--allow-gaps") is None
    (folder / "v2-10.safetensors").unlink()
    if change == "copy":
        copy_anew(folder)
    time.sleep(0.015)
    for path in folder.iterdir():
        path.chmod(0o640)
    assert once("--allow-gaps", "--settle", 0) is None
    put(folder, 25)
    assert "position 25: it came after number 40" in once("--allow-gaps")


def test_a_file_that_was_set_aside_may_be_taken_away(client, folder, once, tmp_path) -> None:
    put(folder, 1)
    put(folder, 2, ids=[10_000])
    assert once("--set-aside", tmp_path) is None
    (folder / "v2-2.safetensors").unlink()
    put(folder, 3)
    assert once() is None and state(client) == (3, [1, 3])


def test_an_earlier_file_that_was_written_again_stops_it(client, folder, once, caplog) -> None:
    put_all(folder, 1, 2, 3)
    assert once() is None
    put_all(folder, 2, ids=[0, 7])
    put(folder, 4)
    assert "'v2-2.safetensors', position 2: t took another file" in once()
    assert state(client) == (3, [1, 2, 3])
    assert once("--accept-loss") is None and "position 2: t took another file" in caplog.text
    assert once() is None and state(client) == (4, [1, 2, 3, 4])


@pytest.mark.parametrize("gaps", [[], ["--allow-gaps"]])
def test_the_file_that_a_table_took_last_must_stay(client, folder, once, gaps) -> None:
    """With gaps, 3 is cleared away before it was taken. Without, the trainer takes 2 back."""
    put_all(folder, 1, 2)
    assert once(*gaps) is None
    put(folder, last := 4 if gaps else 3)
    for number in [1, 2] if gaps else [2]:
        (folder / f"v2-{number}.safetensors").unlink()
    lack = "starts at 4, so files between" if gaps else "number 2, which t took last, has gone"
    assert lack in once(*gaps) and state(client) == (2, [1, 2])
    assert once(*gaps, "--accept-loss") is None and state(client) == (last, [1, 2, last])


def test_a_folder_that_is_numbered_anew_is_not_caught_up_with(client, folder, once) -> None:
    client.delete("t", [], source="deltas", position=3)
    assert once() is None
    put(folder, 1)
    assert f"t is at 3, but {folder} ends at 1" in once("--timeout", 0)
    assert once("--allow-gaps") is None and state(client) == (3, [])
    assert once("--source", "again") is None and state(client) == (3, [1])


@pytest.mark.parametrize("merged_before", [False, True])
def test_a_number_that_is_used_again_stops_it(client, folder, once, monkeypatch, merged_before):
    """The trainer goes back to an earlier checkpoint, and writes other files 2 and 3."""
    put(folder, 1)
    put(folder, 2)
    os.utime(folder / "v2-2.safetensors", (1, 1))
    if merged_before:
        assert once() is None
    step = _folder.Folder.step

    def step_and_go_back(stream: _folder.Folder) -> bool:
        step(stream)
        if (folder / "v2-3.safetensors").exists():
            return True
        put(folder, 2, ids=[0, 7])
        put(folder, 3)
        return False

    monkeypatch.setattr(_folder.Folder, "step", step_and_go_back)
    message = follow(client.socket, "t", "--folder", folder, "--settle", 0)
    assert "position 2: t took another file" in message and state(client) == (2, [1, 2])


@pytest.mark.parametrize("end", ["merged", "skipped", "killed before the next"])
def test_a_number_that_was_used_again_while_it_was_down_stops_it(
    client, folder, once, monkeypatch, end
) -> None:
    put(folder, 1)
    put(folder, 2)
    skip = ["--folder", folder, "--skip-to-end"]
    assert (follow(client.socket, "t", *skip) if end == "skipped" else once()) is None
    before = state(client)
    put(folder, 3)
    if end == "killed before the next":
        with monkeypatch.context() as patch:
            patch.setattr(Targets, "merge", lambda *_: sys.exit("killed"))
            assert once() == "killed"
    put(folder, 2, ids=[0, 7])
    assert "position 2: t took another file" in once("--timeout", 5) and state(client) == before
    put(folder, 2)  # A copy of the same file is no other.
    put(folder, 3, ids=[3, 0])
    assert once() is None and state(client) == (3, [*before[1], 3])


def version(client: hotrow.Client, table: str = "t") -> int:
    return client.tables()[table]["version"]


def test_a_table_that_is_absent_is_waited_for_without_a_write(client, folder, once) -> None:
    client.create("m/u", 2, 100)
    put(folder, 1, "u", "w")
    before = version(client, "m/u")
    message = once("--all", "--timeout", 0.05, table="m")
    assert "gave up after" in message and "m/w" in message and version(client, "m/u") == before
    client.create("m/w", 2, 100)
    assert once("--all", table="m") is None and state(client, "m/w") == (1, [1])


def test_a_file_that_fails_leaves_no_mark(client, folder, once) -> None:
    put(folder, 1, ids=[10_000])
    before = version(client)
    assert "position 1" in once("--allow-gaps") and version(client) == before


@pytest.mark.parametrize("oldest", [10, 20, 30])
def test_with_gaps_the_folder_must_reach_back_to_a_loaded_position(client, folder, once, oldest):
    client.delete("t", [], source="deltas", position=25)
    put_all(folder, *range(oldest, 50, 10))
    if oldest > 25:
        assert "may have been cleared away" in once("--allow-gaps") and state(client) == (25, [])
    assert once("--allow-gaps", *["--accept-loss"] * (oldest > 25)) is None
    assert state(client) == (40, [30, 40])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["users-1.safetensors", "items-2.safetensors"], "differ before their numbers"),
        (["d-0130-59.safetensors", "d-0131-01.safetensors"], "differ before their numbers"),
        (["delta-2027-01-30.safetensors"], "only 30 would count"),
        (["1798780552332944418.safetensors"], "in seconds or milliseconds"),
        (["delta-1.npz"], "looks like a delta"),
        (["delta-1.safetensors", "delta-2-final.safetensors"], "looks like a delta"),
        (["delta-1.safetensors", "delta-2.safetensors.gz"], "looks like a delta"),
        (["delta-1.csv"], "but no NAME-NUMBER"),
    ],
)
def test_names_that_leave_a_doubt_are_not_merged(client, folder, once, tmp_path, names, cause):
    for name in names:
        (folder / name).write_bytes(delta(1))
    assert cause in once("--allow-gaps", "--set-aside", tmp_path) and state(client) == (None, [])


@pytest.mark.parametrize("length", [0, 100])
def test_a_file_that_its_writer_has_left_can_be_set_aside(client, folder, once, tmp_path, length):
    (folder / "v2-1.safetensors").write_bytes(delta(1)[:length])
    put(folder, 2)
    assert "write it again" in once()
    assert "not written to its end" in once("--set-aside", tmp_path, "--settle", 0.05)
    assert once("--set-aside", tmp_path, "--timeout", 5) is None and state(client) == (2, [2])
    assert [path.name for path in tmp_path.iterdir()] == ["deltas-1.json"]


def test_a_wrong_all_sets_nothing_aside(client, folder, once, tmp_path) -> None:
    client.create("m/a", 2, 100)
    put(folder, 1, "a")
    assert "with --all" in once("--set-aside", tmp_path, table="m/a")
    assert "--all follows those under it" in once(table="m")
    put(folder, 1)
    assert "without --all" in once("--all", "--set-aside", tmp_path, table="m")
    assert not list(tmp_path.iterdir())


def test_messages_speak_of_what_the_follower_has(client, folder, once) -> None:
    (path := folder / "v2-1.safetensors").write_text("id,a,b\n1,0.5,0.25\n")
    assert "position 1" in once() and state(client) == (None, [])
    assert once("--folder", path) == f"hotrow follow: {path}: Not a directory"
    assert once("--folder", folder / "no").endswith(f"{folder}/no: No such file or directory")
    path.write_bytes(save({"ids": np.array([1]), "rows": np.ones((1, 2)), "prize": np.ones(1)}))
    assert "an attribute of the table; --set-aside" in once()
    assert "taken for a mark" in once("--source", "#1")


def test_a_touched_file_is_no_fault(client, folder, once) -> None:
    put_all(folder, 1, 2, 3)
    assert once() is None
    time.sleep(0.015)
    (folder / "v2-1.safetensors").touch()
    put(folder, 4)
    assert once() is None and state(client) == (4, [1, 2, 3, 4])


def test_a_latecomer_below_the_remembered_files_stops_it(client, folder, once) -> None:
    numbers = list(range(2, 80, 2))
    put_all(folder, *numbers)
    assert once("--allow-gaps") is None
    assert len(client.tables()["t"]["positions"]) == _history.REMEMBERED + 2
    remove(folder, 2)
    assert once("--allow-gaps") is None
    put(folder, 5)
    for _ in range(2):
        assert "a file below number 16 has come" in once("--allow-gaps")
    put(folder, 16, ids=[1])
    put_all(folder, 17, 77)
    assert once("--allow-gaps", "--accept-loss") is None
    assert once("--allow-gaps") is None and state(client) == (78, numbers)


def test_a_kill_between_a_merge_and_its_mark(client, folder, once, monkeypatch) -> None:
    put(folder, 10)
    assert once("--allow-gaps") is None
    put_all(folder, 20, 30)
    with monkeypatch.context() as patch:
        patch.setattr(Targets, "mark", lambda *_: sys.exit("killed"))
        assert once("--allow-gaps") == "killed" and state(client) == (20, [10, 20])
    put(folder, 15)
    assert "position 15: it came after number 20" in once("--allow-gaps")
    remove(folder, 15)
    assert once("--allow-gaps") is None and state(client) == (30, [10, 20, 30])
    put(folder, 20, ids=[1])
    assert "position 20: t took another file" in once("--allow-gaps")


def test_a_swap_that_carries_merges_without_their_marks(client, folder, once, monkeypatch) -> None:
    put_all(folder, 10, 20)
    assert once("--allow-gaps") is None
    client.snapshot("t", "at-20.safetensors", replace=True)
    client.load("next", "at-20.safetensors")
    put_all(folder, 30, 40, 50)
    merge = Targets.merge

    def merge_after_swap(targets: Targets, source: str, position: int, path: Path) -> None:
        if position == 50 and "next" in client.tables():
            client.rename({"next": "t"}, replace=True)
        elif position < 50:
            client.load("next", path, merge=True, source=source, position=position)
        merge(targets, source, position, path)

    monkeypatch.setattr(Targets, "merge", merge_after_swap)
    assert once("--allow-gaps") is None
    assert state(client) == (50, [10, 20, 30, 40, 50])
    put(folder, 35)
    assert "position 35: it came after number 50" in once("--allow-gaps")


def test_the_marks_are_as_the_manual_gives_them(client, folder, once) -> None:
    client.create("wide", 128, 10_000)
    marks = {"deltas": 100_000, "#file0:deltas": 1, "#count:deltas": 2_00009_00002}
    for slot, number, rows in (1, 7, 2), (2, 100_000, 3000):
        content = save({"ids": np.arange(rows), "rows": np.random.rand(rows, 128).astype("f")})
        (folder / f"{number}.safetensors").write_bytes(content)
        starts = [block * (len(content) - 16384) // 63 for block in range(64)]
        read = content if rows == 2 else b"".join(content[at : at + 16384] for at in starts)
        checksum = zlib.crc32(len(content).to_bytes(8, "little") + read)
        marks[f"#file{slot}:deltas"] = number * 100_000 + 2 + checksum % 99_998
    assert once("--allow-gaps", table="wide") is None
    assert client.tables()["wide"]["positions"] == marks


def test_a_run_to_the_end_that_is_interrupted_fails(client, folder, once) -> None:
    put(folder, 1)
    put(folder, 3)
    with Follower(client.socket, "t", "--folder", folder, "--once", "--settle", 0) as running:
        eventually(lambda: positions(client) == {"deltas": 1})
        running.process.send_signal(signal.SIGINT)
        assert running.process.wait(30) == 128 + signal.SIGINT


def test_a_remote_table_is_refused(start_daemon, flags, tmp_path) -> None:  # noqa: F811
    daemon = start_daemon(*flags)
    put(daemon.folder, 1)
    with hotrow.Client(daemon.socket) as client:
        client.create("t", 2, 10, remote=True)
        arguments = ["t", "--once", "--folder", daemon.folder, "--set-aside", tmp_path]
        assert "t is remote" in follow(daemon.socket, *arguments)
        assert positions(client) == {}
