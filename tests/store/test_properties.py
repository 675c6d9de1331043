"""Seeded property tests: the stores against a simple model, and the record codec."""

import asyncio
import random
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marsrank.events import DAY_MS, EARLIEST_MS, LATEST_MS
from marsrank.store.errors import StoreError
from marsrank.store.stamps import encode, new_stamp
from marsrank.store.users import state
from marsrank.store.users.archive import Archive
from marsrank.store.users.record import DAMAGED, Record, Track, histories_of, unpack
from tests.store.samples import T0, assert_same_counts, catalog_of, compact, setting, stored

CAP = 6
seeded = settings(derandomize=True, deadline=None, database=None)
texts = st.text(max_size=40) | st.sampled_from(["", "\0", "view", "x" * 31, "x" * 32, "x" * 256, "🛒" * 256])
times = st.integers(EARLIEST_MS, LATEST_MS)
seconds = (st.integers(EARLIEST_MS // 1000, 2**32 - 1) | st.just(2**32)).map(lambda second: second * 1000)
event_lists = st.one_of(
    st.lists(st.tuples(kind, texts, texts), max_size=25) for kind in (times, seconds, seconds | times)
)


class UserModel:
    """Remembers everything, which the store cannot."""

    def __init__(self) -> None:
        self.seen, self.deleted_until = set(), 0

    def kept(self):
        return sorted(self.seen)[-CAP:]

    def add(self, events):
        offered = {event for event in events if event[0] > self.deleted_until}
        trimmed = sorted(self.seen)[:-CAP]
        new = [
            event
            for event in offered - self.seen
            if not (trimmed and trimmed[0][0] <= event[0] <= trimmed[-1][0] and event < self.kept()[0])
        ]
        self.seen |= offered
        return new

    def delete(self, now_ms):
        self.deleted_until = max(self.deleted_until, now_ms - 1, *(event[0] for event in self.seen))
        self.seen = set()


@pytest.mark.parametrize("seed", range(3))
async def test_a_store_behaves_like_the_model(worker, seed, monkeypatch, eager_compaction):
    chance, users, described = random.Random(seed), defaultdict(UserModel), defaultdict(dict)
    stores = [worker(max_events=CAP) for _ in range(3)]
    monkeypatch.setattr(state, "now_ms", lambda: T0)
    for step in range(200):
        store, user, roll = chance.choice(stores), chance.choice("uvw"), chance.random()
        if roll < 0.75:
            days = [step // 2 - chance.choice([0, 0, 1, 3, 30]) for _ in range(chance.choice([1, 1, 2, 5, 20]))]
            late_ms = chance.choice([0, 0, 0, 0, 1])
            batch = [(T0 + day * DAY_MS + late_ms, chance.choice("abc"), chance.choice(["", "buy"])) for day in days]
            new = users[user].add(batch)
            assert await store.add_events({user: batch}) == len(new)
        elif roll < 0.79:
            users[user].delete(T0)
            await store.delete_user(user)
        elif roll < 0.9:
            item, change = chance.choice("abz"), {chance.choice("mn"): chance.randrange(3)}
            described[item] |= change
            await store.set_items([item], [change])
        else:
            await compact(store)
        assert await stored(chance.choice(stores), user) == users[user].kept()
    restarted = worker()
    await restarted.refresh()
    for store in *stores, restarted:
        assert_same_counts(await catalog_of(store), restarted.catalog)
        assert {item: store.catalog.items.get(item) for item in described} == described


def added(stored_record, events, cap):
    record = unpack(stored_record) if stored_record else Record(Track())
    state.UserState(record, Archive(Track())).add(state.Posted(sorted(set(events))), cap)
    return new_stamp() + encode(record)


def fields(stored_record):
    track = unpack(stored_record).events
    return track.history().events(), track.trimmed_from_ms, track.trimmed_until_ms


@seeded
@given(event_lists, event_lists, times, times)
def test_a_record_survives_packing(events, skips, deleted, moved):
    record, track = Record(Track(), deleted, moved), Track()
    record.events.replace(sorted(set(events)))
    track.replace(sorted(set(skips)))
    record.set_skips(track)
    found = unpack(new_stamp() + encode(record))
    assert (found.deleted_until_ms, found.moved_until_ms) == (deleted, moved)
    assert found.events.history().events() == sorted(set(events))
    assert found.skips().history().events() == sorted(set(skips))


@seeded
@given(event_lists, st.integers(1, 20))
def test_appending_one_by_one_equals_merging_at_once(events, cap):
    packed = added(None, [], cap)
    for event in sorted(set(events)):
        packed = added(packed, [event], cap)
    assert fields(packed) == fields(added(None, events, cap))
    assert fields(packed)[0] == sorted(set(events))[-cap:]


@pytest.mark.parametrize(("step_ms", "size"), [(1000, 14), (1, 16)])
def test_the_bytes_that_an_event_takes(step_ms, size):
    packed = [None]
    for number in range(1, 4):
        packed.append(added(packed[-1], [(T0 + number * step_ms, "12345678", "")], 9))
    assert len(packed[3]) - len(packed[2]) == size


def test_every_event_may_have_an_action_of_its_own():
    events = [(T0 + number, "item", f"action {number}") for number in range(3000)]
    later = (LATEST_MS, "item", "action 99")
    assert fields(added(added(None, events, 5000), [later], 5000))[0] == [*events, later]


def test_actions_that_no_event_uses_do_not_pile_up():
    packed = None
    for number in range(500):
        packed = added(packed, [(T0 + number, "item", f"action {number}")], 2)
    assert len(packed) < 300


async def test_a_record_that_is_cut_or_garbled_is_refused_and_can_be_deleted(open_store, tmp_path):
    store, packed = open_store(f"sqlite:///{tmp_path}/store.db"), added(None, [(T0, "a", "view"), (T0 + 1, "b", "")], 9)
    for number, damaged in enumerate(
        [*(packed[:size] for size in range(1, len(packed))), packed.replace(b"a\xff", b"\xc3\xff")]
    ):
        await store.backend.commit(setting([store.keys.user(str(number))], damaged))
        with pytest.raises(StoreError, match="damaged"):
            await store.history(str(number))
        await store.delete_user(str(number))
        assert await stored(store, str(number)) == []


@seeded
@given(st.lists(event_lists, max_size=5))
def test_tracks_that_are_decoded_together_keep_their_own_events(users):
    users = [sorted(set(events)) for events in users]
    assert [history.events() for history in histories_of(list(map(Track.of, users)))] == users


async def test_a_damaged_record_costs_the_others_of_its_read_nothing(open_store, tmp_path):
    store, sound = open_store(f"sqlite:///{tmp_path}/store.db"), [(T0, "a", "view"), (T0 + 1, "b", "")]
    packed, bad_skips = added(None, sound, 9), Record(Track.of(sound))
    bad_skips.set_skips(Track(times=b"", ids=b"a\xff", actions=[""], action_codes=[0]))
    records = {
        "first": packed,
        "not UTF-8": packed.replace(b"a\xff", b"\xc3\xff"),
        "an id runs on": packed.replace(b"b\xff", b"\xffb"),
        "skips with no times": new_stamp() + encode(bad_skips),
        "last": packed,
    }
    await store.open()
    for user, record in records.items():
        await store.backend.commit(setting([store.keys.user(user)], record))
    delivered = asyncio.Queue()
    store.read_histories(list(records), True, lambda _, found: delivered.put_nowait(found))
    first, *faults, last = await delivered.get()
    assert first.events() == last.events() == sound
    assert [str(fault) for fault in faults] == [DAMAGED] * 3
