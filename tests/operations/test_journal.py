import asyncio
import fcntl
import shutil

import msgspec

from marsrank.events import now_ms
from marsrank.journal import writer
from marsrank.journal.format import GapRecord, MergedRecord, journal_files, read_journal, read_records
from marsrank.journal.writer import Journal


def with_journal(folder, steps, max_mb=1):
    """Runs the steps, and returns how many records were dropped."""
    dropped = []

    async def run():
        journal = Journal(folder, max_mb, dropped.append)
        try:
            await steps(journal)
        finally:
            await journal.close()

    asyncio.run(run())
    return sum(dropped)


def add(journal, *names):
    for name in names:
        journal.add(1, MergedRecord, name, "visitor", 1)


def names_in(folder):
    return [record.user_id for record in read_journal(folder)]


def gaps_in(folder):
    records = read_records(folder, msgspec.msgpack.Decoder(MergedRecord | GapRecord).decode)
    return [record for record in records if isinstance(record, GapRecord)]


def test_a_flush_tells_whether_all_was_written(tmp_path):
    folder = tmp_path / "journal"

    async def steps(journal):
        add(journal, "a")
        assert await journal.flush() and names_in(folder) == ["a"]
        journal.add(1, lambda: 1 / 0)
        add(journal, "b")
        assert not await journal.flush() and names_in(folder) == ["a", "b"]
        shutil.rmtree(folder)
        folder.touch()
        add(journal, "c")
        assert not await journal.flush()
        folder.unlink()
        add(journal, "d")
        assert await journal.flush() and names_in(folder) == ["d"]

    assert with_journal(folder, steps) == 2
    assert [gap.dropped for gap in gaps_in(folder)] == [0, 1]  # the folder that went, and the record after it


def test_nothing_is_appended_to_a_file_that_is_being_rewritten(tmp_path):
    async def steps(journal):
        add(journal, "a")
        await journal.flush()
        with journal_files(tmp_path)[0].open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            add(journal, "b")
            assert await journal.flush()
            assert len(journal_files(tmp_path)) == 2 and names_in(tmp_path) == ["a", "b"]

    assert with_journal(tmp_path, steps) == 0


def test_a_large_body_counts_against_what_may_wait(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "WRITE_EVERY_S", 60)

    async def steps(journal):
        add(journal, "a")
        journal.count_body(8 * 2**20)
        add(journal, "dropped")
        await journal.flush()
        add(journal, "b")

    assert with_journal(tmp_path, steps) == 1
    assert names_in(tmp_path) == ["a", "b"]
    assert [gap.dropped for gap in gaps_in(tmp_path)] == [1]


def test_the_oldest_files_go_at_the_limit(tmp_path):
    async def steps(journal):
        for number in range(100):
            add(journal, f"{number:0500}")
            await journal.flush()

    started_ms = now_ms()
    with_journal(tmp_path, steps, max_mb=0.02)
    assert started_ms - 1000 < gaps_in(tmp_path)[-1].until_ms <= now_ms()
    kept = list(map(int, names_in(tmp_path)))
    assert 20 < len(kept) < 42 and kept == list(range(100 - len(kept), 100))
