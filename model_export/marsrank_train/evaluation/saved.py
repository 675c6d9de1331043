"""Measures a saved version, through its ONNX graphs, on a newer log."""

from collections.abc import Iterator

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.errors import MarsrankError
from marsrank.events import format_time
from marsrank.ranker.features import Encoded
from marsrank.ranker.featuriser import MASK
from marsrank.ranker.routes import ROUTES, route_for
from marsrank.versions.bundle import Bundle, graph_path
from marsrank.versions.card import TierMetrics
from marsrank.versions.graph import SCORES, Graph
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Batch, Dataset
from marsrank_train.data.timeline import Timeline
from marsrank_train.evaluation.findings import Calibration
from marsrank_train.evaluation.predictions import scored_rows
from marsrank_train.evaluation.routes import calibration_by_route
from marsrank_train.evaluation.summary import metrics_by_tier, trending_list

MOST_EXAMPLES = 200_000
USERS_A_RUN = 16


class SavedVersion:
    def __init__(self, bundle: Bundle, timeline: Timeline, config: TrainConfig) -> None:
        self._card = bundle.card
        self._graphs = {route: Graph(graph_path(bundle.folder, route)) for route in ROUTES}
        row_of = {item_id: row for row, item_id in enumerate(bundle.items.ids, start=1)}
        rows = np.array([row_of.get(item_id, 0) for item_id in timeline.item_ids])
        self._item_index = bundle.items.index[rows]
        as_trained = Encoded(*(part[rows] for part in bundle.items.features))
        self.dataset = Dataset(timeline, config, bundle.card.featuriser, as_trained)

    def score(self, examples: Ints) -> Iterator[tuple[Batch, Floats]]:
        for batch in self.dataset.evaluation_batches(examples, self._item_index):
            inputs = batch.inputs | {MASK: batch.history_mask.astype(np.float32)}
            lengths = self.dataset.examples.history_length[batch.examples].tolist()
            routes = np.array([route_for(length, self._card.dense_from) for length in lengths])
            scores = np.empty(batch.real.shape, np.float32)
            for route in set(routes.tolist()):
                routed = np.flatnonzero(routes == route)
                for users in np.split(routed, range(USERS_A_RUN, len(routed), USERS_A_RUN)):
                    part = {name: array[users] for name, array in inputs.items()}
                    scores[users] = self._graphs[route].run(part)[SCORES]
            yield batch, scores


def evaluate_saved(
    bundle: Bundle, timeline: Timeline, config: TrainConfig
) -> tuple[list[TierMetrics], list[Calibration]]:
    saved = SavedVersion(bundle, timeline, config)
    newer = np.flatnonzero(saved.dataset.examples.time_ms() > bundle.card.trained_until_ms)
    if not len(newer):
        until = format_time(bundle.card.trained_until_ms)
        raise MarsrankError(
            f"{bundle.version} was trained up to {until}, and the log has no later row to measure it on"
        )
    batches, scores = zip(*saved.score(np.random.default_rng(0).permutation(newer)[:MOST_EXAMPLES]), strict=True)
    rows = scored_rows(saved.dataset, batches, scores)
    metrics = metrics_by_tier(rows, trending_list(saved.dataset, batches))
    return metrics, calibration_by_route(rows, ROUTES, bundle.card.dense_from)
