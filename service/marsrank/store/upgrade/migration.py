"""The upgrade, in two steps that are each safe to stop, to repeat, and to run in several processes at once.

First the old catalogue becomes a snapshot. The head that names it makes earlier releases refuse the store. Then each
user moves to a key in their shard, and the old keys go.
"""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import pairwise

import numpy as np
from msgspec.structs import replace

from marsrank.deletions import Deletions
from marsrank.ranker.catalog.activity import GONE, NEW, OLD
from marsrank.store.backends.backend import FOR_EVER, Write
from marsrank.store.catalog.chunks import chunks_of, has_state
from marsrank.store.catalog.counting import RunCounter
from marsrank.store.catalog.snapshots import Head, Snapshot, Snapshots
from marsrank.store.changes import ActionsUsed, Run
from marsrank.store.compare_and_set import put
from marsrank.store.errors import Conflict, Forbidden, StoreError
from marsrank.store.keys import HASH_CHARACTERS, hash_in, identity_key
from marsrank.store.log import ANYWHERE, appending, body_of, pages_after
from marsrank.store.packed import unpack_ids, unpack_times
from marsrank.store.stamps import FORMAT, STAMP_SIZE, decode, encode, new_stamp, require_format
from marsrank.store.upgrade import format1
from marsrank.store.upgrade.format2 import ImportState, OldCatalog, StreamNote, Uncounted
from marsrank.store.users.record import Record, Track, unpack
from marsrank.store.users.state import Posted
from marsrank.store.users.users import UserRecords

logger = logging.getLogger(__name__)


async def upgrade(snapshots: Snapshots, users: UserRecords) -> None:
    """Does nothing but read the head if the store is up to date."""
    migration = Migration(snapshots, users)
    while True:
        stamp, head = await snapshots.head()
        if stamp and head.is_upgraded:
            return
        if not stamp and not await migration.finds_old_data():
            with suppress(StoreError):  # an empty store that takes no writes can still be read
                await snapshots.set_head(b"", Head())
            return
        with suppress(Conflict):
            if stamp[:1] != bytes([FORMAT]):
                logger.warning("upgrading the store %s to format %d", snapshots.backend.description, FORMAT)
                await migration.convert_catalog(stamp)
            else:
                await migration.move_users(head.current)
                await snapshots.set_head(stamp, replace(head, is_upgraded=True))


class Migration:
    def __init__(self, snapshots: Snapshots, users: UserRecords) -> None:
        self._snapshots, self._backend, self._keys, self._users = snapshots, snapshots.backend, snapshots.keys, users

    async def finds_old_data(self) -> bool:
        """The first release wrote no head until its first snapshot."""
        if await self._backend.entries(self._keys.catalog + b"log", 0):
            return True
        with suppress(Forbidden):
            return bool([keys async for keys in self._old_keys(b"u")])
        return False

    async def convert_catalog(self, stamp: bytes) -> None:
        backend, keys = self._backend, self._keys
        await anext(self._backend.scan(keys.head), None)  # a user who may not scan is stopped before anything changes
        old = OldCatalog(backend, keys, *await backend.read([keys.head]))
        await old.read()
        await self._count_stopped_import(old)
        for note in await self._stream_notes():
            # A trimmed log may have had the entry, if that is older than all which it still has.
            is_due = bool(note.entry) and not any(int.from_bytes(token[8:]) == note.number_us for token in old.tokens)
            if is_due and note.number_us > min((int.from_bytes(token[8:]) for token in old.tokens), default=0):
                await old.apply(note.entry)
        if old.lacks_links:
            old.clear_links()
            tracks = [record.events async for page in self._old_keys(b"u") for record in await self._records(page)]
            runs = [track.newest(bytes([NEW]) * len(track)) for track in tracks if track]
            await RunCounter(old.catalog).count_in_bulk(runs, lambda _: None, only_links=True)
        kept = has_state(old.catalog)
        old.catalog.items.posted[1 : len(kept)] |= ~kept[1:]  # only a post can have named these
        kept[1:] = True
        # Every process that reads the same old data writes the same chunks under the same name.
        name, chunks = blake2b(b"".join([stamp, *old.tokens]), digest_size=8).hexdigest(), chunks_of(old.catalog, kept)
        snapshot = await self._snapshots.write(Snapshot(name, len(chunks), len(kept) - 1, edition=name), chunks)
        await self._snapshots.set_head(stamp, Head(snapshot, is_upgraded=False))

    async def move_users(self, current: Snapshot) -> None:
        backend, keys = self._backend, self._keys
        old_deletions = keys.catalog + b"deletions"
        async for page in pages_after(backend, old_deletions, ANYWHERE):
            await put(backend, [appending(keys.deletions, body_of(entry, Deletions)) for entry in page])
        async for old_keys in self._old_keys(b"m"):
            found = [
                (key, stored) for key, stored in zip(old_keys, await backend.read(old_keys), strict=True) if stored
            ]
            values = {identity_key(self._new_key(key)): stored[STAMP_SIZE:] for key, stored in found}
            await put(backend, [Write(key, b"", new_stamp() + body, FOR_EVER) for key, body in values.items()])
            await backend.remove(old_keys)
        async for old_keys in self._old_keys(b"u"):
            await self._move_records(old_keys)
        for note in await self._stream_notes():  # their counts are in the snapshot
            await self._users.add({self._new_key(key): Posted(*rows) for key, rows in note.new.items()}, None)
        own = set(keys.chunks(current.name, current.chunks))
        for part in b"snapshot:", b"stream:", b"uncounted:", b"import", b"log", b"deletions":
            found_keys = [key async for page in backend.scan(keys.catalog + part) for key in page if key not in own]
            if (await self._snapshots.head())[1].is_upgraded:
                return  # another process has finished, and newer snapshots may be among these keys
            await backend.remove([*found_keys, keys.catalog + part])

    async def _move_records(self, old_keys: list[bytes]) -> None:
        values, lifetimes_ms = await self._backend.read(old_keys), await self._backend.lifetimes_ms(old_keys)
        writes, deleted = [], {}
        for old_key, stored, lifetime_ms in zip(old_keys, values, lifetimes_ms, strict=True):
            if not stored:
                continue
            require_format(stored[0])
            key, body = self._new_key(old_key), stored[STAMP_SIZE:]
            if stored[0] == format1.FORMAT:
                with suppress(StoreError):  # a damaged record stays as it is, and can be deleted
                    body = encode(record := format1.record(stored))
                    if record.deleted_until_ms:  # that format kept a deletion in the record alone
                        deleted[key] = record.deleted_until_ms
            writes.append(Write(key, b"", new_stamp() + body, lifetime_ms or self._users.lifetime_ms))
        await self._users.keep_deletions(deleted)
        if actions := {action for record in await self._records(old_keys) for action in record.events.actions}:
            await put(self._backend, [appending(self._keys.changes, [ActionsUsed(sorted(actions))])])
        await put(self._backend, writes)
        await self._backend.remove(old_keys)

    async def _count_stopped_import(self, old: OldCatalog) -> None:
        """Counts the rows that it had written to histories. Its next run counts the others."""
        (stored,) = await self._backend.read([self._keys.catalog + b"import"])
        state = decode(stored, ImportState, "the state of an import") if stored else ImportState()
        if state.table and state.number_us and state.table not in old.tables:
            await old.add_table(state.table)
        runs: dict[bytes, Run] = {}  # a run that was noted twice was not written the first time
        for number in range(0 if state.batches_are_counted else state.batches):
            (stored,) = await self._backend.read([self._keys.catalog + b"uncounted:%d" % number])
            if stored:
                runs |= await self._written_runs(decode(stored, Uncounted, "a batch of an import"))
        counter = RunCounter(old.catalog)
        await counter.count_in_bulk([run for name, run in runs.items() if name.endswith(b"1")], lambda _: None)
        if skips := [run for name, run in runs.items() if not name.endswith(b"1")]:
            old.catalog.skips.count(*await counter.activity(skips, is_linked=False))

    async def _written_runs(self, batch: Uncounted) -> dict[bytes, Run]:
        noted, size, runs = batch.runs, HASH_CHARACTERS + 1, {}
        names = [batch.names[start : start + size] for start in range(0, len(batch.names), size)]
        times_ms, ids = unpack_times(noted.times, noted.sizes, noted.time_sizes).tolist(), unpack_ids(noted.ids)
        records = await self._records([self._keys.namespace + b":u:" + name[:-1] for name in names])
        for name, record, (start, stop) in zip(
            names, records, pairwise(np.append(0, noted.sizes.cumsum())), strict=True
        ):
            rows = [(times_ms[row], ids[row], "") for row in range(start, stop)]
            kinds = bytes([(OLD, NEW, NEW, GONE)[kind] for kind in noted.kinds[start:stop]])
            track = record.events if name.endswith(b"1") else record.skips()
            held = {row[:2] for row in track.events()}
            has = [row[:2] in held or track.trimmed_from_ms <= row[0] <= track.trimmed_until_ms for row in rows]
            if all(is_there == (kind != GONE) for is_there, kind in zip(has, kinds, strict=True)):
                runs[name] = Track.of(rows).newest(kinds)
        return runs

    async def _stream_notes(self) -> list[StreamNote]:
        pages = [await self._backend.read(keys) async for keys in self._backend.scan(self._keys.catalog + b"stream:")]
        return [decode(stored, StreamNote, "a stream's note") for page in pages for stored in page if stored]

    async def _records(self, old_keys: Sequence[bytes]) -> list[Record]:
        records = []
        for stored in await self._backend.read(old_keys):
            records.append(Record(Track()))
            with suppress(StoreError):
                if stored:
                    records[-1] = format1.record(stored) if stored[0] == format1.FORMAT else unpack(stored)
        return records

    async def _old_keys(self, kind: bytes) -> AsyncIterator[list[bytes]]:
        """In pages, each key once. A namespace whose name starts with this one's and `:u` has other keys."""
        prefix, seen = b"%b:%b:" % (self._keys.namespace, kind), set[bytes]()
        async for page in self._backend.scan(prefix):
            hashes = {key.removeprefix(prefix) for key in page} - seen
            seen |= hashes
            if keys := [prefix + one for one in hashes if len(one) == HASH_CHARACTERS and b":" not in one]:
                yield keys

    def _new_key(self, old_key: bytes) -> bytes:
        return self._keys.user_of_hash(hash_in(old_key))
