import csv
import re
import time

import msgspec
import numpy as np
import pytest

from marsrank.errors import MarsrankError
from marsrank.journal.format import (
    HEADER,
    EventsRecord,
    PostedEvent,
    ScoredRecord,
    frame,
    journal_files,
    pack_array,
    read_journal,
)
from marsrank.journal.records import scored_record
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank.ranker.requests.query import Query
from marsrank.ranker.result import Result
from tests.redis_servers import wait_until
from tests.running import RunningService, marsrank
from tests.shops import event


def click_probability(item):
    return 0.05 + 0.05 * (int(item[1:]) % 12)


def simulate(service, visits, random):
    """Shows each user ten items, and reports what happened. Returns the mean gap between score and true probability."""
    gaps = []
    for _ in range(visits):
        user, items = f"u{random.integers(400)}", [f"i{number}" for number in random.choice(240, 10, replace=False)]
        answer = service.score(user, items, context={"page": "home"})
        cite = {"user_id": user, "request_id": answer["request_id"], "timestamp": time.time()}
        shown = [cite | {"item_id": item, "label": 0} for item in items]
        service.post_events(
            shown + [one | {"label": 1} for one in shown if random.random() < click_probability(one["item_id"])]
        )
        gaps += [abs(score - click_probability(item)) for item, score in zip(items, answer["scores"], strict=True)]
    return np.mean(gaps)


def test_the_whole_loop_gives_a_better_calibrated_model(own, shop, tmp_path):
    random, journal, log = np.random.default_rng(0), tmp_path / "journal", tmp_path / "clicks.parquet"
    with RunningService(**own, journal=journal) as service:
        assert "not a click rate" in service.get("/v1/model")["score_meaning"]
        gap_before = simulate(service, 1200, random)
        marsrank("export", "--journal", journal, "--out", log, **own)
        marsrank("train", log, "--items", shop.items, "--out", own["models"], "--epochs", 6)
        marsrank("models", "promote", "v3", **own)
        marsrank("models", "shadow", "v1", **own)
        service.wait_for(model_version="v3", calibrated=True, shadow="v1")
        assert simulate(service, 400, random) < gap_before / 4

    report = marsrank("export", "--journal", journal, "--out", log, **own)
    rows = {cells[0]: cells for line in report.splitlines() if (cells := re.split(r"\s{2,}", line.strip()))}
    assert (rows["v1"][1], rows["v3"][1]) == ("12,000", "4,000")
    margin = float(rows["v3"][3].split("±")[1])
    assert abs(int(rows["v3"][2].replace(",", "")) / 4000 - 0.325) < 2 * margin < 0.05
    assert float(rows["v3"][4]) < 0.05 and float(rows["v1 (shadow)"][4]) > 0.2
    assert float(rows["v1 (shadow)"][6]) > 0
    assert re.search(r"v3\s+400\s+0\s+0", marsrank("skew", "--journal", journal, **own))


@pytest.fixture
def journal(own, tmp_path):
    with RunningService(**own, journal=tmp_path / "journal") as service:
        cited = {}
        for user in ("kept", "deleted"):
            service.post_events([event(user, "i9", 900)])
            items = [{"item_id": "i1", "features": {"price": 2.5}}, "i2", "i3"]
            cited[user] = {"request_id": service.score(user, items, context={"page": "home"})["request_id"]}
            outcome = [event(user, "i1", -2, label=0), event(user, "i2", -2, label=0), event(user, "i1", -9, label=1)]
            service.post_events([one | cited[user] for one in outcome * 2])
        service.post_events(
            [event("kept", "i5", 300, label=1, request_id="expired"), event("kept", "i6", -9, **cited["deleted"])]
        )
        service.score("probing", probe=True)
        service.request("DELETE", "/v1/users/deleted")
    return tmp_path / "journal"


def test_export_joins_once_keeps_what_it_cannot_join_and_leaves_deleted_users_out(own, journal, tmp_path):
    assert "2 events cite a request" in marsrank("export", "--journal", journal, "--out", tmp_path / "log.csv", **own)
    with (tmp_path / "log.csv").open() as file:
        rows = [
            (row["user_id"], row["item_id"], row["label"], row["page"], row["price"]) for row in csv.DictReader(file)
        ]
    assert sorted(rows) == [
        ("kept", "i1", "1", "home", "2.5"),
        ("kept", "i2", "0", "home", ""),
        ("kept", "i5", "1", "", ""),
        ("kept", "i6", "", "", ""),
        ("kept", "i9", "", "", ""),
    ]


def test_skew_finds_a_late_event_and_a_score_that_differs(own, journal):
    assert re.search(r"v1\s+1\s+0\s+0\s+0.0e\+00\s+1", marsrank("skew", "--journal", journal, **own))
    record = next(one for one in read_journal(journal) if isinstance(one, ScoredRecord))
    record.inputs["ages_days"] = pack_array(np.array([99], np.float32))
    record.scores = pack_array(np.zeros(3, np.float32))
    (journal / "9.journal").write_bytes(HEADER + frame(record))
    assert re.search(r"v1\s+2\s+1\s+1", marsrank("skew", "--journal", journal, succeeds=False, **own))


T_MS = 1_710_498_600_000


def answered(request_id, items, kind="recommend", history=(), explored=()):
    start = request_id, "v1", False, "cold", "u", T_MS, list(history), items, [], {}, {}, {}
    return ScoredRecord(*start, pack_array(np.full(len(items), 0.5, np.float32)), kind, explored=list(explored))


def posted(*rows):
    return EventsRecord([PostedEvent("u", T_MS + later_ms, *rest) for later_ms, *rest in rows])


def exported(folder, journal_bytes, *options, **own):
    """The rows, and the shown and clicks of the table of versions."""
    (folder / "1.journal").write_bytes(journal_bytes)
    report = marsrank("export", "--journal", folder, "--out", folder / "log.csv", *options, **own)
    with (folder / "log.csv").open() as file:
        rows = [(row["item_id"], row["action"], row["label"], row["explored"]) for row in csv.DictReader(file)]
    return sorted(rows), re.search(r"v1\s+(\d+)\s+(\d+)", report).groups()


def test_export_keeps_rejections_apart_from_clicks_and_says_what_was_explored(own, tmp_path):
    listed = "r" * 40
    events = posted(
        *((0, item, "", 0, listed) for item in "abc"),
        (5, "a", "buy", 1, listed),
        (9, "a", "refund", -1, listed),
        (5, "b", "", -1, listed),
        (5, "d", "return", 1, "scored"),
        (5, "e", "", 1, None),
        (5, "e", "", -1, None),
    )
    records = answered(listed, list("abc"), explored=[1]), answered("scored", ["d"], "score"), events, events
    rows, counts = exported(tmp_path, HEADER + b"".join(map(frame, records)), **own)
    assert rows == [
        ("a", "buy", "1", "0"),
        ("a", "refund", "-1", "0"),
        ("b", "", "-1", "1"),
        ("c", "", "0", "0"),
        ("d", "return", "1", ""),
        ("e", "", "-1", ""),
        ("e", "", "1", ""),
    ]
    assert counts == ("4", "2")
    with open_log(tmp_path / "log.csv", None, ReadOptions()) as log:
        assert (log.summary.kept, log.summary.rejections) == (7, 3)


def test_export_knows_an_older_journals_rejections_by_their_action(own, tmp_path):
    history = [(T_MS - 9, "x", "dislike"), (T_MS - 8, "y", "return"), (T_MS - 7, "z", "hide")]
    body = msgspec.msgpack.encode(
        msgspec.to_builtins(answered("r", ["a"], history=history), builtin_types=[bytes])[:-1]
    )
    events = posted((5, "a", "Not_Interested", None, "r"), (-8, "y", "return", 1, None), (-7, "z", "hide", None, None))
    older = b"marsrank journal 2\n" + len(body).to_bytes(4) + body + frame(events)
    rows, counts = exported(tmp_path, older, **own)
    assert ([row[2] for row in rows], counts) == (["-1", "-1", "1", "-1"], ("1", "0"))
    rows, counts = exported(tmp_path, older, "--negative-actions", "", **own)
    assert ([row[2] for row in rows], counts) == (["1", "", "1", ""], ("1", "1"))


def test_the_record_of_a_ranking_names_the_explored_among_all_that_were_sent():
    sent, scores = ["a", "b", "c"], np.zeros(3, np.float32)
    result = Result(Query("u", sent, T_MS), "cold", ["c", "a"], scores[:2], sent, scores, 0, 0, None, None, None, 0)
    result.explored = [0]
    assert scored_record(result, "v1", False, "r", None, T_MS).explored == [2]


def test_skew_takes_no_rejection_for_a_late_event(own, journal):
    record = next(one for one in read_journal(journal) if isinstance(one, ScoredRecord))
    rejections = [("i7", "", -1, None), ("i8", "Refund", None, None)]
    events = EventsRecord([PostedEvent(record.user_id, record.t_now_ms - 5, *rest) for rest in rejections])
    for path in journal_files(journal):
        path.unlink()
    (journal / "9.journal").write_bytes(HEADER + frame(record) + frame(events))
    for options, late in (((), 0), (("--negative-actions", ""), 1)):
        assert re.search(rf"v1\s+1\s+0\s+0\s+\S+\s+{late}", marsrank("skew", "--journal", journal, *options, **own))


def test_a_cut_off_record_is_passed_over_and_a_newer_format_is_refused(journal):
    whole, [path] = len(list(read_journal(journal))), journal_files(journal)
    path.write_bytes(path.read_bytes()[:-3])
    assert len(list(read_journal(journal))) == whole - 1
    path.write_bytes(b"marsrank journal 4\n")
    with pytest.raises(MarsrankError, match=r"journal 4.*upgrade"):
        list(read_journal(journal))


def test_text_that_a_spreadsheet_would_run_is_not_written_as_csv(own, tmp_path):
    with RunningService(**own, journal=tmp_path / "journal") as service:
        service.post_events([event("=1+1", "i1")])
        wait_until(lambda: journal_files(tmp_path / "journal"), "the journal")
    export = ("export", "--journal", tmp_path / "journal", "--out")
    assert "formula" in marsrank(*export, tmp_path / "log.csv", succeeds=False, **own)
    marsrank(*export, tmp_path / "log.jsonl", **own)
    assert '"user_id":"=1+1"' in (tmp_path / "log.jsonl").read_text()
