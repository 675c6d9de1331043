"""From a log to a published model version."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from marsrank.events import format_time
from marsrank.ranker.features import Encoded
from marsrank.ranker.routes import ROUTES, Route
from marsrank.ranker.trend import RATES, decay
from marsrank.versions.bundle import REPORT, Items, graph_path, write_bundle
from marsrank.versions.card import ModelCard, RouteCard
from marsrank.versions.pointer import Versions
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.data.timeline import Timeline
from marsrank_train.evaluation.correlation import find_pairs
from marsrank_train.evaluation.findings import DecayFindings, Findings, heat_maps
from marsrank_train.evaluation.routes import by_route, calibrated_scores, calibration_by_route
from marsrank_train.evaluation.summary import metrics_by_tier, trending_list
from marsrank_train.evaluation.users import decays_of, drift_reference
from marsrank_train.export import export
from marsrank_train.models.network import FALLBACK
from marsrank_train.report.page import write_report
from marsrank_train.training.team import join_team
from marsrank_train.training.trainer import Fit
from marsrank_train.training.workshop import TrainingRun

ITEMS_AT_ONCE = 100_000


def train_and_publish(read: Callable[[], Timeline], config: TrainConfig, versions: Versions) -> str | None:
    """Returns the new version's name; under torchrun, only in the first process."""
    # Staged first, so that a folder that cannot be written fails now and not after the training.
    with join_team(config.device) as team, versions.staging() as folder:
        workshop = TrainingRun(Dataset(read(), config), config, team)
        names: dict[Route, str] = {"sparse": config.sparse_model, "dense": config.dense_model, "cold": FALLBACK}
        distinct = list(dict.fromkeys(names.values()))
        fits = dict(workshop.fit([(name, config) for name in distinct]))
        if team.rank > 0:
            return None
        write_version(folder, workshop, {route: fits[distinct.index(names[route])] for route in ROUTES}, config)
        return versions.add(folder)


def write_version(folder: Path, workshop: TrainingRun, fits: dict[Route, Fit], config: TrainConfig) -> None:
    dataset, validation, dense_from = workshop.dataset, workshop.validation, config.dense_from
    # Without a final fit, items that came after the split have no trained vector, and stay unknown.
    horizon = dataset.horizon() if len(workshop.split.newest) else dataset.horizon(workshop.split.at_ms)
    held_out = dataset.evaluation_batches(workshop.split.calibration, horizon.item_index)
    final = {route: fit.final for route, fit in fits.items()}
    scores, calibrators = calibrated_scores(final, dataset, held_out, dense_from)
    for route, network in final.items():
        export(network, calibrators[route], validation[-1], dataset.featuriser.model_events, graph_path(folder, route))

    checked = {route: fit.checked for route, fit in fits.items()}
    measured, _ = calibrated_scores(checked, dataset, validation, dense_from)
    decays = {
        route: decays_of(network, dataset, dataset.evaluation_batches(workshop.split.validation, horizon.item_index))
        for route, network in final.items()
    }
    card = ModelCard(
        labelled=dataset.labelled,
        events=len(dataset.timeline.events),
        trained_until_ms=int(max(dataset.trend.times_ms[-1], dataset.examples.rows.time_ms.max())),
        dense_from=dense_from,
        routes={
            route: RouteCard(
                model=fit.final.name,
                rates=fit.final.mars.count if fit.final.mars else 0,
                epochs=fit.epochs,
                calibration_scale=calibrators[route].scale,
                calibration_shift=calibrators[route].shift,
            )
            for route, fit in fits.items()
        },
        featuriser=dataset.featuriser,
        reference=drift_reference(dataset, validation, decays, by_route(scores, ROUTES, dense_from), dense_from),
        metrics=metrics_by_tier(measured, trending_list(dataset, validation)),
        config=config.model_dump(),
    )
    findings = Findings(
        metrics=card.metrics,
        calibration=calibration_by_route(measured, ROUTES, dense_from),
        decays=[DecayFindings.of(f"{final[route].name}, {route} route", of) for route, of in decays.items() if of],
        heat_maps=heat_maps(find_pairs(dataset, validation), list(dict.fromkeys(checked.values()))),
    )
    notes = [
        f"{card.events:,} events up to {format_time(card.trained_until_ms)}.",
        f"Measured on those from {format_time(workshop.split.at_ms)} on, before the final fit saw them.",
        "Routes: " + ", ".join(f"{route} {one.model}" for route, one in card.routes.items()) + ".",
        card.score_meaning,
    ]
    write_report(folder / REPORT, "marsrank training report", notes, findings)
    write_bundle(folder, card, _items(dataset, horizon.item_index, card.trained_until_ms))


def _items(dataset: Dataset, item_index: np.ndarray, until_ms: int) -> Items:
    items, everything = np.arange(len(item_index)), np.array([len(dataset.timeline.events)])
    parts = np.array_split(items, len(items) // ITEMS_AT_ONCE + 1)
    trend = np.concatenate([dataset.trend.states(part[None], everything)[0] for part in parts])
    trend[:, :RATES] *= decay(until_ms - dataset.trend.newest_ms(everything))
    unlisted = dataset.featuriser.item.encode({}, 1)
    features = Encoded(*(np.concatenate(pair) for pair in zip(unlisted, dataset.items, strict=True)))
    return Items(dataset.timeline.item_ids, np.pad(item_index, (1, 0)), features, np.pad(trend, ((1, 0), (0, 0))))
