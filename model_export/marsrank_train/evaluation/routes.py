"""Scores each example with the network of its route."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from marsrank.ranker.routes import Route
from marsrank_train.data.dataset import Batch, Dataset
from marsrank_train.evaluation.calibration import Calibrator, fit_calibrator
from marsrank_train.evaluation.findings import Calibration
from marsrank_train.evaluation.metrics import Scored
from marsrank_train.evaluation.predictions import logits_of_each
from marsrank_train.evaluation.summary import on_route
from marsrank_train.models.network import Network

# A route with fewer positives than this is calibrated on every row that its network can score. A dense user brings
# many, and a few users' habits would otherwise set the whole route's level.
LEAST_POSITIVES: dict[Route, int] = {"cold": 100, "sparse": 100, "dense": 1000}


def calibrated_scores(
    networks: Mapping[Route, Network], dataset: Dataset, batches: Iterable[Batch], dense_from: int
) -> tuple[Scored, dict[Route, Calibrator]]:
    """Fits each route's calibrator to these rows, and applies it."""
    logits = logits_of_each(networks.values(), dataset, batches)
    rows = next(iter(logits.values()))
    scores, calibrators = np.zeros(len(rows)), {}
    for route, network in networks.items():
        own = on_route(route, rows.history_length, dense_from)
        enough = rows.label[own].sum() >= LEAST_POSITIVES[route]
        calibrators[route] = fit_calibrator(
            logits[network].where(own if enough else rows.history_length >= (route != "cold"))
        )
        scores[own] = calibrators[route](logits[network].score[own])
    return rows.with_score(scores), calibrators


def by_route(rows: Scored, routes: Sequence[Route], dense_from: int) -> dict[Route, Scored]:
    return {route: rows.where(on_route(route, rows.history_length, dense_from)) for route in routes}


def calibration_by_route(rows: Scored, routes: Sequence[Route], dense_from: int) -> list[Calibration]:
    return [Calibration.of(route, own) for route, own in by_route(rows, routes, dense_from).items() if len(own)]
