"""Deleted users leave the journal's files, and nobody else does."""

import os
import shutil
import time
from pathlib import Path

import pytest

from marsrank.deletions import hash_user
from marsrank.errors import MarsrankError
from marsrank.journal.erasure import Eraser
from marsrank.journal.format import (
    HEADER,
    DeletedRecord,
    EventsRecord,
    MergedRecord,
    PostedEvent,
    ScoredRecord,
    frame,
    read_journal,
)
from tests.redis_servers import RedisServer, wait_until
from tests.running import RunningService, marsrank
from tests.shops import DAY, event

NOW = 1_800_000_000_000
GONE = {hash_user("gone"): NOW}


def bytes_in(folder):
    while True:
        try:
            return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
        except FileNotFoundError:  # a file was being replaced
            continue


def scored(user_id, arrived_ms, t_now_ms=None, history=()):
    start = "r", "v1", False, "cold", user_id, t_now_ms or arrived_ms, list(history)
    return ScoredRecord(*start, ["i1"], [], {}, {}, {}, ("<f4", (0,), b""), arrived_ms=arrived_ms)


def posted(arrived_ms, *users_and_times):
    return EventsRecord([PostedEvent(*one, "i1", "", None, None) for one in users_and_times], arrived_ms=arrived_ms)


def write(path, *records):
    with path.open("ab") as file:
        file.write(HEADER * (not file.tell()) + b"".join(map(frame, records)))


def test_what_came_before_a_deletion_goes_and_what_follows_a_return_stays(tmp_path):
    later = NOW + 5000
    kept = [scored("kept", NOW), scored(None, NOW), scored("gone", later), posted(later, ("gone", later))]
    erased = [
        scored("gone", NOW - 1),
        scored("gone", NOW - 1, t_now_ms=later),
        scored("gone", later, history=[(NOW - 1, "i1", "")]),
        posted(NOW - 1, ("gone", later)),
        MergedRecord("gone", "visitor", NOW - 1),
        MergedRecord("kept", "gone", NOW - 1),
    ]
    write(tmp_path / "1.journal", *erased, *kept, posted(NOW, ("gone", NOW), ("kept", NOW)))
    eraser = Eraser(tmp_path)
    eraser.sweep(GONE)
    kept.append(posted(NOW, ("kept", NOW)))
    assert list(read_journal(tmp_path)) == kept
    # An old event that is sent again is refused by the store, and must not stay here either.
    write(tmp_path / "1.journal", posted(later, ("gone", NOW - 1)))
    eraser.sweep({})
    assert list(read_journal(tmp_path)) == kept


def test_a_deletion_in_the_files_reaches_newer_files_cut_off_records_and_half_done_sweeps(tmp_path):
    (tmp_path / "replica").mkdir()
    write(tmp_path / "1.journal", DeletedRecord(hash_user("gone"), NOW))
    write(tmp_path / "replica" / "2.journal", scored("gone", NOW), scored("kept", NOW))
    write(tmp_path / ".77-2.journal", scored("gone", NOW))
    (tmp_path / "3.journal").write_bytes(HEADER + frame(scored("gone", NOW))[:-3])
    os.utime(tmp_path / "3.journal", (0, 0))
    (tmp_path / "4.journal").write_bytes(b"marsrank journal 4\n")
    with pytest.raises(MarsrankError, match="upgrade"):
        Eraser(tmp_path).sweep({})
    assert b"gone" not in bytes_in(tmp_path) and b"kept" in bytes_in(tmp_path)


def test_a_journal_of_format_1_loses_the_users_deleted_in_it(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "formats" / "format-1" / "journal", tmp_path, dirs_exist_ok=True)
    before = list(read_journal(tmp_path))
    [deleted] = [record for record in before if isinstance(record, DeletedRecord)]
    [user_id] = {
        one.user_id for one in before if isinstance(one, ScoredRecord) and hash_user(one.user_id) == deleted.user_hash
    }
    Eraser(tmp_path).sweep({})
    assert list(read_journal(tmp_path)) == [record for record in before if repr(user_id) not in repr(record)]


@pytest.mark.fault
def test_a_deleted_user_leaves_the_journal_of_every_worker_and_replica(shop, tmp_path, record_property):
    """A user is deleted on one of two replicas, each with a journal"""
    with RedisServer() as redis:
        settings = {"models": shop.models, "store": redis.url}
        with (
            RunningService(**settings, journal=tmp_path / "a", workers=2) as first,
            RunningService(**settings, journal=tmp_path / "b") as second,
        ):
            for number, service in enumerate([first, second] * 4):
                service.reconnect()
                service.post_events(
                    [event(user, f"{user}'s item", 60 - number) for user in ("erased", "guest", "kept")]
                )
                service.score("erased"), service.score("erased", at=time.time() + DAY), service.recommend("guest")
            first.request("POST", "/v1/users/erased/merge", {"from": "guest"})
            wait_until(lambda: all(b"erased" in bytes_in(tmp_path / name) for name in "ab"), "the journals")
            second.request("DELETE", "/v1/users/erased")
            deleted, scores = time.monotonic(), []

            def is_gone():
                scores.extend(service.score("kept")["request_id"] for service in (first, second))
                return not any(word in bytes_in(tmp_path) for word in (b"erased", b"guest"))

            wait_until(is_gone, "the user to leave the journals", 600)
            record_property("outcome", f"gone from every file after {time.monotonic() - deleted:.0f} s")
        assert {one.request_id for one in read_journal(tmp_path) if isinstance(one, ScoredRecord)} == set(scores)
        marsrank("export", "--journal", tmp_path, "--out", tmp_path / "log.jsonl", **settings)
    assert (tmp_path / "log.jsonl").read_text().count('"user_id":"kept"') == 8
