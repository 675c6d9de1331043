import csv
import json

import msgspec
import numpy as np
import pytest

from marsrank.deletions import hash_user
from marsrank.journal.format import (
    DeletedRecord,
    EventsRecord,
    GapRecord,
    MergedRecord,
    PostedEvent,
    ScoredOutline,
    ScoredRecord,
)
from marsrank.journal.records import scored_record
from marsrank.journal.results.comparison import compare_tests
from marsrank.ranker.requests.query import Assignment, Query
from marsrank.ranker.result import Result
from tests.results.journals import ARMS, GeneratedJournal, at
from tests.running import marsrank


@pytest.fixture
def journal(tmp_path):
    return GeneratedJournal(tmp_path / "journal")


def compared(journal, since_ms=0):
    [test] = compare_tests(journal.written(), None, since_ms, with_course=True)
    return test


def totals(test):
    return [(arm.users, arm.value) for arm in test.arms]


def test_the_command_finds_a_planted_lead_and_a_canarys_clicks(journal):
    journal.crowd(4000, buys=(0.1, 0.2))
    journal.crowd(3000, (0, 0), shelf="", arms=("v1", "v2"), shares=(0.8, 0.2), clicks=(0.3, 0.1))
    command = "results", "--journal", journal.written()
    found = json.loads(marsrank(*command, "--json"))
    arms = {(arm["shelf"], arm["arm"]): arm for arm in found["arms"]}
    old, new = arms["home", "old"], arms["home", "new"]
    assert abs(new["value_lead"]["mean"] - 0.1 * np.exp(3 + 0.7**2 / 2)) < new["value_lead"]["margin"]
    assert new["value_lead"]["mean"] == pytest.approx(new["value_per_user"] - old["value_per_user"])
    assert (old["users"] + new["users"], new["purchases_per_user"]) == (4000, pytest.approx(0.2, abs=0.02))
    assert arms["", "v2"]["click_rate"] == pytest.approx(0.1, abs=0.02)
    verdicts = [(test["measure"], test["winner"], test["warnings"]) for test in found["tests"]]
    assert verdicts == [("click_rate", "v1", []), ("value_per_user", "new", [])]

    printed = marsrank(*command, "--shelf", "home")
    assert "'new' wins: it leads 'old' in value for each user" in printed and "canary" not in printed
    assert "holds no test" in marsrank(*command, "--since", "2025-01-01")
    for option, value, says in (("--shelf", "x", "shelf 'x'"), ("--since", "5", "1990"), ("--out", "a.csv", ".html")):
        assert says in marsrank(*command, option, value, succeeds=False)


def test_what_a_user_earns_after_their_first_list_counts_once_less_refunds(journal):
    journal.post("ada", 0.5, 1000)
    request_id = journal.show("ada", "new", 1)
    journal.show("bob", "old", 1)
    for arrives in (2, 5):
        journal.post("ada", 1.1, 7, label=0, item="b", cites=request_id)
        journal.post("ada", 1.1, label=0, cites=request_id)
        journal.post("ada", 2, 30, cites=request_id, arrives=arrives)
        journal.post("ada", 2, 20, item="c", arrives=arrives)
        journal.post("ada", 2, 5, label=-1, arrives=arrives)
    journal.post("stranger", 2, 1000)
    old, new = compared(journal).arms
    assert (new.value_per_user, new.purchases_per_user, new.shown, new.click_rate) == (45, 2, 2, 0.5)
    assert (old.value_per_user, old.click_rate, new.value_lead.margin) == (0, None, None)


def test_a_time_in_whole_seconds_is_placed_by_its_arrival(journal):
    journal.show("ada", "new")
    for item, value, later_ms in (("before", 100, -50), ("after", 1, 50)):
        event = PostedEvent("ada", at(0) // 1000 * 1000, item, "", None, None, None, value)
        journal.records.append(EventsRecord([event], None, at(0) + later_ms))
    assert totals(compared(journal)) == [(0, 0), (1, 1)]


def test_a_visitor_is_one_user_with_their_account_and_deleted_users_are_left_out(journal):
    journal.show("visitor", "new", 0)
    journal.post("visitor", 1, 10)
    journal.records.append(MergedRecord("ada", "visitor", at(2)))
    journal.post("visitor", 1, 10, arrives=3)
    journal.post("ada", 1, 10, arrives=3)
    journal.show("ada", "old", 3)
    journal.post("ada", 4, 5)
    for user in ("gone", "back"):
        journal.show(user, "old", 0)
        journal.post(user, 1, 100)
        journal.records.append(DeletedRecord(hash_user(user), at(2)))
    journal.show("back", "old", 3)
    journal.post("back", 4, 1)
    test = compared(journal)
    assert totals(test) == [(1, 1), (1, 15)] and "1 users later got lists of another arm" in test.warnings[0]


def test_a_test_has_its_own_period(journal):
    journal.show("ada", None, 0)
    journal.post("ada", 0.5, 1000)
    journal.show("ada", "old", 1)
    journal.show("ada", None, 1.5, is_degraded=True)
    journal.post("ada", 2, 1)
    journal.show("ada", "third", 3, arms=("old", "third"))
    journal.post("ada", 4, 20)
    journal.show("bob", "third", 5, arms=("old", "third"), shares=(0.0, 1.0))
    journal.post("ada", 6, 300)
    first, second = compare_tests(journal.written(), "home", 0)
    assert (totals(first), totals(second)) == ([(1, 1), (0, 0)], [(0, 0), (1, 20)])
    assert first.has_ended and second.has_ended and (first.since_ms, first.until_ms) == (at(1), at(2))
    assert totals(compared(journal, at(2.5))) == totals(second)


def test_equal_arms_stay_equal_when_the_shares_and_the_season_change_together(journal):
    journal.crowd(4000, buys=(0.5, 0.5), shares=(0.9, 0.1))
    journal.crowd(4000, buys=(0.05, 0.05), first_day=14, shares=(0.2, 0.8))
    test = compared(journal)
    old, new = test.arms
    assert old.value / old.users > 3 * new.value / new.users
    assert new.value_per_user == pytest.approx(old.value_per_user, rel=0.15)
    assert test.winner is None and test.more_users > 0 and f"{test.more_users:,} more users" in test.verdict
    assert ["shares changed" in warning for warning in test.warnings] == [True]


@pytest.mark.parametrize(("buys", "winner"), [((0.1, 0.1), None), ((0.1, 0.2), "new")])
def test_one_huge_order_neither_makes_a_winner_nor_hides_one(journal, buys, winner):
    journal.crowd(6000, buys)
    journal.show("wholesaler", "old", 1)
    journal.post("wholesaler", 2, 1e7)
    test = compared(journal)
    assert test.winner == winner and "cuts 1 of them" in test.warnings[0]
    assert test.figures[0] < 2 * test.figures[1]
    assert test.arms[0].value_per_user == pytest.approx(1e7 / test.arms[0].users, rel=0.01)


def test_a_split_that_is_not_the_one_asked_for_gets_no_verdict(journal):
    journal.crowd(3000, buys=(0.1, 0.3))
    for number in range(400):
        journal.show(f"extra{number}", "new", 1)
    test = compared(journal)
    assert test.winner is None and "1,700 expected" in test.warnings[0]


def test_gaps_in_the_period_are_named(journal):
    journal.crowd(500, buys=(0.1, 0.1), first_day=10)
    journal.records += [GapRecord(0, at(2)), GapRecord(at(3), at(4), 1000)]
    assert compared(journal).warnings == []
    journal.records += [GapRecord(0, at(10)), GapRecord(at(11), at(12), 7)]
    removed, dropped = compared(journal).warnings
    assert "--journal-max-mb" in removed and "dropped 7 records" in dropped
    assert compared(journal, at(13)).warnings == []


def test_clicks_decide_by_the_user_if_showings_are_not_reported_and_not_at_all_against_a_silent_arm(journal):
    journal.crowd(3000, buys=(0, 0), clicks=(0.1, 0.2))
    events = [one for one in journal.records if isinstance(one, EventsRecord)]
    lists = {one.request_id: one for one in journal.records if isinstance(one, ScoredRecord)}
    journal.records = [*lists.values(), *(one for one in events if one.events[0].label)]
    test = compared(journal)
    assert (test.measure, test.winner, test.arms[0].click_rate) == ("clicks_per_user", "new", None)
    journal.records = [*lists.values(), *(one for one in events if lists[one.events[0].request_id].arm == "new")]
    test = compared(journal)
    assert test.winner is None and "No event cites a list of 'old'" in test.warnings[0]


def test_the_callers_own_list_counts_for_its_arm_and_is_exported(journal, tmp_path):
    request_id = journal.show("ada", "old", plain="caller")
    for item, label, value in (("x", 0, None), ("y", 0, None), ("y", 1, 2.5)) * 2:
        journal.post("ada", label / 1000, value, label, item, request_id)
    assert compared(journal).arms[0].click_rate == 0.5
    log, store = tmp_path / "log.csv", f"sqlite:///{tmp_path}/store.db"
    assert " 0 events cite" in marsrank("export", "--journal", journal.folder, "--out", log, store=store)
    with log.open() as file:
        rows = [(row["item_id"], row["label"], row["value"]) for row in csv.DictReader(file)]
    assert rows == [("x", "0", ""), ("y", "1", "2.5")]


@pytest.mark.parametrize(("is_shadow", "degraded"), [(False, False), (True, False), (False, True)])
def test_only_an_answer_that_was_served_in_full_assigns_its_user(is_shadow, degraded):
    assignments, scores = (Assignment("home", "new", ARMS, (0.5, 0.5)),), np.zeros(0, np.float32)
    query = Query("u", [], at(0), shelf="home", arm="new", assignments=assignments, degraded=degraded)
    result = Result(query, "cold", [], scores, [], scores, 0, 0, None, None, None, 0)
    record = msgspec.msgpack.encode(scored_record(result, "v1", is_shadow, "r", None, at(0)))
    outline = msgspec.msgpack.decode(record, type=ScoredOutline)
    assert (outline.shelf, outline.arm, outline.is_degraded) == ("home", "new", degraded)
    assert outline.assignments == (() if is_shadow or degraded else assignments)
    assert ScoredOutline.__struct_fields__ == ScoredRecord.__struct_fields__
