"""Runs the manual's commands for a backup and a restore."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import redis

from marsrank.deletions import HEADER, hash_user, read_deletions, write_deletions
from marsrank.errors import MarsrankError
from marsrank.events import now_ms
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank.store.saved_deletions import apply_deletions, save_deletions
from tests.redis_servers import PROGRAM, free_port
from tests.running import environment
from tests.store.samples import (
    as_trained,
    assert_same_counts,
    events,
    random_log,
    rows_of,
    stored,
    write_log,
)

MANUAL = Path(__file__).parents[2] / "docs" / "data.md"


def manual_commands(heading: str) -> list[str]:
    section = MANUAL.read_text().partition(f"### {heading}\n")[2].partition("\n#")[0]
    return re.findall(r"```sh\n(.*?)```", section, re.DOTALL)


def run(commands: str, folder: Path, **variables) -> None:
    # Redis cannot load what Valkey has saved, so both ends use the server that is being tested.
    commands = re.sub("redis-(?=server|cli)", PROGRAM.removesuffix("server"), commands)
    script = (
        f'marsrank() {{ "{sys.executable}" -m marsrank "$@"; }}\npython() {{ "{sys.executable}" "$@"; }}\n{commands}'
    )
    subprocess.run(["bash", "-ec", script], cwd=folder, env=environment() | variables, check=True, timeout=300)


async def back_up_and_restore(heading, store, open_restored, folder, **variables):
    (back_up, restore), log, later = manual_commands(heading), random_log(0), (now_ms() + 60_000, "later", "")
    await store.add_events(log)
    await store.set_items(["i1"], [{"price": 5}])
    await store.delete_user("u0")
    await store.add_events({"u0": [later]})
    await store.merge_user("u1", "u2")
    run(back_up, folder, **variables)
    await store.delete_user("u1")
    await store.add_events({"after the backup": events(1)})
    await store.close()
    run(restore, folder, **variables)

    restored = open_restored()
    assert await restored.add_events(log) == 0
    found = [await stored(restored, user) for user in ("u0", "u1", "u2", "u3", "after the backup")]
    assert found == [[later], [], [], log["u3"], []]
    assert await restored.get_item("i1") == {"price": 5}
    assert_same_counts(restored.catalog, as_trained(log | {"u0 again": [later]}))


@pytest.mark.fault
async def test_a_sqlite_store_is_restored_without_its_deleted_users(open_store, tmp_path, record_property):
    """A SQLite backup is restored as the manual says"""
    open_store.url, open_store.namespace = f"sqlite:///{tmp_path}/marsrank.db", "marsrank"
    await back_up_and_restore("SQLite", open_store(), open_store, tmp_path)
    record_property("outcome", "histories, items, trend and links are back; users deleted since are not")


@pytest.mark.fault
async def test_a_redis_store_is_restored_without_its_deleted_users(own_redis, open_store, tmp_path, record_property):
    """A Redis backup is restored as the manual says"""
    open_store.namespace, port = "marsrank", free_port()
    ports = {"PORT": str(own_redis.port), "NEW_PORT": str(port)}
    try:
        await back_up_and_restore(
            "Redis", open_store(), lambda: open_store(f"redis://127.0.0.1:{port}"), tmp_path, **ports
        )
    finally:
        if (tmp_path / "restored").exists():
            with redis.Redis("127.0.0.1", port, retry=None) as client:
                client.shutdown(nosave=True)
    record_property("outcome", "histories, items, trend and links are back; users deleted since are not")


async def test_a_saved_deletion_outlasts_a_flush(own_redis, open_store, tmp_path):
    path, store = tmp_path / "deletions.csv", open_store()
    await store.delete_user("secret-name")
    assert await save_deletions(open_store(), path) == (1, 1)
    own_redis.command("FLUSHALL")
    await store.delete_user("second")
    assert await save_deletions(open_store(), path) == (2, 1)
    assert "secret" not in path.read_text()
    assert [await apply_deletions(open_store(), path) for _ in range(2)] == [(2, 1), (2, 0)]
    assert await store.add_events({"secret-name": events(3)}) == 0


@pytest.mark.fault
def test_an_old_log_is_read_without_its_deleted_users(tmp_path, record_property):
    """A log from before a deletion is read, with --deletions"""
    log = write_log(tmp_path / "events.csv", rows_of({"007": events(4), "7": events(4), "é'": events(4)}))
    write_deletions(tmp_path / "deletions.csv", {hash_user("007"): events(4)[2][0], hash_user("é'"): now_ms()})
    with open_log(log, None, ReadOptions(deletions=tmp_path / "deletions.csv")) as read:
        assert read.db.sql("SELECT user_id, count(*) FROM events GROUP BY 1 ORDER BY 1").fetchall() == [
            ("007", 1),
            ("7", 4),
        ]
    record_property("outcome", "their rows up to the deletion are left out")


@pytest.mark.parametrize(
    ("text", "cause"), [(None, "cannot read"), ("user_id\nada\n", "first line"), (f"{HEADER}\nada,5\n", "line 2")]
)
def test_a_file_that_holds_no_deletions_is_refused(tmp_path, text, cause):
    if text:
        (tmp_path / "deletions.csv").write_text(text)
    with pytest.raises(MarsrankError, match=cause):
        read_deletions(tmp_path / "deletions.csv")
