"""Training in this process with no assessment, and asking the result as a service would."""

import numpy as np

from marsrank.evaluation.replay import Replay
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.requests.history import History
from marsrank.ranker.requests.query import Query
from marsrank.versions.loading import load_ranker
from marsrank_train.config import TrainConfig
from marsrank_train.pipeline import write_version
from marsrank_train.training.run import TrainingRun, training_setting
from tests.shops import END, timeline_of


def fit(log, model=None, *, final=False, folder=None, **settings):
    """A training run. With a folder, its version is written there."""
    config = TrainConfig().changed(sparse_model=model, dense_model=model, **settings)
    with training_setting(config) as setting:
        run = TrainingRun(timeline_of(log, config), setting)
        routes = run.fit()
        if final:
            routes = run.finish()
        if folder:
            write_version(folder, run, routes, is_final=final)
    return run


def live_ranker(log, folder, model=None, **settings):
    """A ranker of the final version, with the whole log counted."""
    run = fit(log, model, final=True, folder=folder, **settings)
    replay = Replay(run.dataset.timeline, Catalog())
    replay.advance()
    return load_ranker(folder, replay.catalog)


def scores(ranker, items, past=(), at=END + 60, **fields):
    """`past` holds item ids, oldest first and a minute apart, or whole events."""
    events = [
        one if isinstance(one, tuple) else ((at - 60 * (len(past) - place)) * 1000, one, "")
        for place, one in enumerate(past)
    ]
    [result] = ranker.answer([Query(None, list(items), at * 1000, history=History.of(events), **fields)])
    return np.array(result.scores)
