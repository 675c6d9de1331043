import csv
import re
import time

import numpy as np
import pytest

from marsrank.errors import MarsrankError
from marsrank.journal.format import HEADER, ScoredRecord, frame, journal_files, pack_array, read_journal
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
    rate, margin = map(float, rows["v3"][3].split("±"))
    assert abs(rate - 0.325) < 2 * margin < 0.05
    assert float(rows["v3"][6]) < 0.05 and float(rows["v1 (shadow)"][6]) > 0.2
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


def test_a_cut_off_record_is_passed_over_and_a_newer_format_is_refused(journal):
    whole, [path] = len(list(read_journal(journal))), journal_files(journal)
    path.write_bytes(path.read_bytes()[:-3])
    assert len(list(read_journal(journal))) == whole - 1
    path.write_bytes(b"marsrank journal 3\n")
    with pytest.raises(MarsrankError, match=r"journal 3.*upgrade"):
        list(read_journal(journal))


def test_text_that_a_spreadsheet_would_run_is_not_written_as_csv(own, tmp_path):
    with RunningService(**own, journal=tmp_path / "journal") as service:
        service.post_events([event("=1+1", "i1")])
        wait_until(lambda: journal_files(tmp_path / "journal"), "the journal")
    export = ("export", "--journal", tmp_path / "journal", "--out")
    assert "formula" in marsrank(*export, tmp_path / "log.csv", succeeds=False, **own)
    marsrank(*export, tmp_path / "log.jsonl", **own)
    assert '"user_id":"=1+1"' in (tmp_path / "log.jsonl").read_text()
