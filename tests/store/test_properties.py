"""Seeded property tests: the stores against a simple model, and the record codec."""

import random
from collections import defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marsrank.events import DAY_MS, EARLIEST_MS, LATEST_MS
from marsrank.ranker.history import History
from marsrank.store import follower
from marsrank.store import merge as merging
from marsrank.store.errors import StoreError
from marsrank.store.record import Record, pack, unpack
from marsrank.store.stamps import new_stamp
from tests.store.samples import T0, assert_trend, attributes, stored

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
async def test_a_store_behaves_like_the_model(worker, seed, monkeypatch):
    chance, users, all_new, described = random.Random(seed), defaultdict(UserModel), [], {}
    stores = [worker(max_events=CAP) for _ in range(3)]
    monkeypatch.setattr(follower, "COMPACT_FROM_BYTES", 0)
    monkeypatch.setattr(merging, "now_ms", lambda: T0)
    for step in range(200):
        store, user, roll = chance.choice(stores), chance.choice("uvw"), chance.random()
        if roll < 0.75:
            days = [step // 2 - chance.choice([0, 0, 1, 3, 30]) for _ in range(chance.choice([1, 1, 2, 5, 20]))]
            late_ms = chance.choice([0, 0, 0, 0, 1])
            batch = [(T0 + day * DAY_MS + late_ms, chance.choice("abc"), chance.choice(["", "buy"])) for day in days]
            new = users[user].add(batch)
            assert await store.add_events({user: batch}) == len(new)
            all_new += new
        elif roll < 0.79:
            users[user].delete(T0)
            await store.delete_user(user)
        elif roll < 0.9:
            described |= (change := {chance.choice("abz"): f'{{"n":{chance.randrange(3)}}}'})
            await store.set_items(change)
        else:
            await store.follower.compact()
        assert await stored(chance.choice(stores), user) == users[user].kept()
    for store in *stores, worker():
        await store.refresh()
        assert_trend(store.catalog, all_new)
        assert {item: attributes(store.catalog, item) for item in described} == described


def fields(record: Record):
    return record.history.events(), record.deleted_until_ms, record.trimmed_from_ms, record.trimmed_until_ms


@seeded
@given(event_lists, times, times, times)
def test_a_record_survives_packing(events, deleted, trimmed_from, trimmed_until):
    record = Record(History.of(events), deleted, trimmed_from, trimmed_until)
    assert fields(unpack(pack(record, new_stamp()))) == (sorted(set(events)), deleted, trimmed_from, trimmed_until)


@seeded
@given(event_lists, st.integers(1, 20))
def test_appending_one_by_one_equals_merging_at_once(events, cap):
    packed = None
    for event in sorted(set(events)):
        packed = merging.merge(cap, packed, [event], new_stamp())[0]
    at_once = merging.merge(cap, None, events * 13, new_stamp())
    assert fields(unpack(packed)) == fields(unpack(at_once and at_once[0]))


@pytest.mark.parametrize(("step_ms", "size"), [(1000, 14), (1, 16)])
def test_the_bytes_that_an_event_takes(step_ms, size):
    packed = [None]
    for number in range(1, 4):
        packed.append(merging.merge(9, packed[-1], [(T0 + number * step_ms, "12345678", "")], new_stamp())[0])
    assert len(packed[3]) - len(packed[2]) == size


@pytest.mark.parametrize("step_ms", [1, 1000])
@pytest.mark.parametrize("count", [256, 257, 3000])
def test_every_event_may_have_an_action_of_its_own(count, step_ms):
    events = [(T0 + number * step_ms, "item", f"action {number}") for number in range(count)]
    packed = pack(Record(History.of(events)), new_stamp())
    later = (LATEST_MS, "item", "action 99")
    assert unpack(merging.merge(5000, packed, [later], new_stamp())[0]).history.events() == [*events, later]


def test_actions_that_no_event_uses_do_not_pile_up():
    packed = None
    for number in range(500):
        packed = merging.merge(2, packed, [(T0 + number, "item", f"action {number}")], new_stamp())[0]
    assert len(packed) < 300


@pytest.mark.parametrize("step_ms", [1, 1000])
def test_a_record_cut_anywhere_is_refused_and_can_be_deleted(step_ms):
    packed = pack(Record(History.of([(T0, "a", "view"), (T0 + step_ms, "b", "buy")])), new_stamp())
    for size in range(1, len(packed)):
        with pytest.raises(StoreError, match="damaged"):
            unpack(packed[:size])
        assert len(unpack(merging.tombstone(packed[:size], new_stamp())).history) == 0
