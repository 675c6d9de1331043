"""Scores in a catalogue that has events and skips, so that every signal has a part in them."""

import numpy as np

from marsrank.ranker.catalog.activity import Activity
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.query import Query
from marsrank.versions.loading import open_version

NOW_MS, HOUR_MS = 1_767_250_000_000, 3_600_000


def result_of(folder):
    catalog, ids, entries = Catalog(), [f"i{number}" for number in range(30)], np.arange(600)
    times_ms = NOW_MS - (entries // 6) ** 2 * HOUR_MS // 10 - (6 - entries % 6) * 60_000
    catalog.count(Activity.of_log(ids, entries // 6, entries**2 // 7 % 30, times_ms))
    catalog.skips.count_events(1 + entries**2 % 11, times_ms, np.ones(600))
    history = History.of((NOW_MS - back**3 * 60_000, ids[back**2 % 7], "buy") for back in range(1, 9))
    history.skipped = History.of((NOW_MS - back**4 * 20_000, ids[back % 5], "") for back in range(1, 12))
    version = open_version(folder)
    ranker = version.ranker(catalog)
    [result] = ranker.answer([Query(None, ["i1", "i2", "i9", "i17", "i35"], NOW_MS, history=history)])
    return result
