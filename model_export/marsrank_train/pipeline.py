"""From a log to a published model version."""

import logging
import tempfile
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from marsrank.evaluation.assessment import assess
from marsrank.evaluation.correlation import Learned, heat_maps
from marsrank.evaluation.measuring import measure
from marsrank.evaluation.timeline import Timeline, load_timeline
from marsrank.logs.checks import check_trainable
from marsrank.logs.inputs import name_of
from marsrank.logs.options import LogInput, ReadOptions
from marsrank.logs.reader import Log, open_log
from marsrank.ranker.model.graph_model import RECENT_RATE
from marsrank.ranker.model.neighbours import build_index
from marsrank.ranker.routes import Route
from marsrank.versions.bundle import ITEM_INDEX, REPORT, ItemArrays, write_card, write_items
from marsrank.versions.card import ModelCard, RouteCard
from marsrank.versions.pointer import Versions
from marsrank_train.config import TrainConfig
from marsrank_train.export import export_graphs
from marsrank_train.models.backbones import check_model_names
from marsrank_train.report.page import write_training_report
from marsrank_train.training.heads import Fitted
from marsrank_train.training.run import TrainingRun, training_setting

# The index of nearest neighbours holds the most chosen of the items, so that it is built within a minute.
MOST_INDEXED = 200_000
# Measuring asks as many requests of a small log as of a large one. They cost about as much as counting these events.
MEASURING_ANY_LOG = 500_000
NO_RETURNS = (
    "No user chose at two different times, so there is no decay to learn. `similar` and a new user's list work as"
    " usual. A returning user's list follows the trend and the links by a fixed rule."
)

# Takes the folder of the version as it was before it saw the rows from a time on, and that time. It adds to the card.
Review = Callable[[Path, int, ModelCard], None]

log = logging.getLogger("marsrank_train")


def train(events: LogInput, items: LogInput | None, out: Path, config: TrainConfig, options: ReadOptions) -> str | None:
    return train_and_publish(lambda: read_timeline(events, items, options, config), config, Versions(out))


def train_and_publish(
    read: Callable[[], Timeline], config: TrainConfig, versions: Versions, review: Review | None = None
) -> str | None:
    """Returns the new version's name; under torchrun, only in the first process."""
    check_model_names(config.sparse_model, config.dense_model)
    # Staged first, so that a folder that cannot be written fails now and not after the training.
    with versions.staging() as folder, tempfile.TemporaryDirectory(dir=folder.parent, prefix=".staging-") as checked:
        timeline = read()
        with training_setting(config) as setting:
            run = TrainingRun(timeline, setting)
            setting.progress.expect("measuring", len(timeline.events) + MEASURING_ANY_LOG)
            routes, validation_ms = run.fit(), run.validation_ms
            if setting.team.rank:
                _final_routes(run, routes)
                return None
            write_version(Path(checked), run, routes, is_final=False)
            maps = heat_maps(timeline, validation_ms, run.learned_correlations())
            measured, routes = setting.pairs.run(
                partial(measure, [Path(checked)], timeline, validation_ms), partial(_final_routes, run, routes)
            )
            # Not beside other work: an export silences warnings, and all threads share Python's filters.
            card = write_version(folder, run, routes, is_final=True)
            setting.progress.advance("Measuring", "measuring", len(timeline.events))
            assessment, has_returns = assess(measured, timeline, final=folder), len(run.dataset.targets) > 0
        del run, routes  # a review needs their memory
        card.quality, card.reference = assessment.quality, assessment.reference
        if not has_returns:
            card.quality.warnings.append(NO_RETURNS)
        if review:
            review(Path(checked), validation_ms, card)

        def complete(version: str) -> None:
            write_training_report(folder / REPORT, version, timeline, card, assessment.findings, maps)
            write_card(folder, card)

        return versions.add(folder, complete)


def _final_routes(run: TrainingRun, checked: dict[Route, Fitted]) -> dict[Route, Fitted]:
    return run.finish() if run.config.final_epochs else checked


def train_checked(timeline: Timeline, config: TrainConfig, folder: Path) -> tuple[int, dict[str, Learned]]:
    """Writes a version that has not seen the validation period. Gives that period's start, and the networks' hooks."""
    check_model_names(config.sparse_model, config.dense_model)
    with training_setting(config) as setting:
        run = TrainingRun(timeline, setting)
        write_version(folder, run, run.fit(), is_final=False)
    return run.validation_ms, run.learned_correlations()


def read_timeline(events: LogInput, items: LogInput | None, options: ReadOptions, config: TrainConfig) -> Timeline:
    with open_for_training(events, items, options, config) as opened:
        return replace(timeline_of(opened, config), source=name_of(events))


def open_for_training(
    events: LogInput, items: LogInput | None, options: ReadOptions, config: TrainConfig
) -> AbstractContextManager[Log]:
    """An action that the settings predict is no rejection by default."""
    actions = options.positive_actions or tuple(config.positive_actions)
    return open_log(events, items, replace(options, positive_actions=actions), config.features.kinds)


def timeline_of(opened: Log, config: TrainConfig) -> Timeline:
    log.info("%s", opened.summary)
    kinds = config.features.kinds
    check_trainable(opened.db, config.positive_actions, kinds)
    return load_timeline(opened.db, kinds, config.features.item, config.positive_actions)


def write_version(folder: Path, run: TrainingRun, routes: Mapping[Route, Fitted], *, is_final: bool) -> ModelCard:
    timeline, model = run.dataset.timeline, run.model
    networks = {route: model.networks[name] for route, name in run.names.items() if name in model.networks}
    export_graphs(folder, run.spec, model.items, networks, routes)
    _write_items(folder, run, is_final)
    card = ModelCard(
        labelled=all(fitted.gives_click_rates for fitted in routes.values()),
        events=len(timeline.events),
        trained_until_ms=timeline.newest_ms if is_final else run.validation_ms - 1,
        dense_from=run.config.dense_from,
        routes={
            route: RouteCard(
                model=run.names[route],
                rates=mars.count if route in networks and (mars := networks[route].mars) else 0,
                epochs=run.epochs if route in networks else 0,
                calibration_scale=fitted.calibrator.scale,
                calibration_shift=fitted.calibrator.shift,
            )
            for route, fitted in routes.items()
        },
        featuriser=run.dataset.featuriser,
        config=run.config.model_dump(),
    )
    write_card(folder, card)
    return card


@torch.no_grad()
def _write_items(folder: Path, run: TrainingRun, is_final: bool) -> None:
    """A version that is yet to be measured holds nothing of the validation period: neither its items nor its trend."""
    dataset, timeline = run.dataset, run.dataset.timeline
    known = run.model.known.cpu().numpy().copy()
    if (skips := timeline.skips) is not None:
        known[1:][skips.item if is_final else skips.item[skips.time_ms < run.validation_ms]] = True
    rows = np.flatnonzero(known | np.append(True, timeline.in_items_file | is_final))
    trend = run.trend[rows] * is_final

    embedded = np.flatnonzero(run.model.known.cpu().numpy()[rows])
    indexed = np.sort(embedded[np.argsort(-run.trend[rows[embedded], 0, RECENT_RATE], kind="stable")[:MOST_INDEXED]])
    index = build_index(run.model.vectors(dataset, rows[indexed])[0].cpu().numpy(), threads=1)
    if index is not None:
        index.save(folder / ITEM_INDEX)
    embeddings, features = run.model.embeddings(rows).cpu().numpy(), dataset.features_of(rows)
    age_ms = (timeline.newest_ms + 1 - dataset.first_ms[rows]).clip(0) * is_final
    arrays = ItemArrays(embeddings, known[rows], *features, trend, indexed[: 0 if index is None else None], age_ms)
    write_items(folder, [timeline.item_ids[row - 1] for row in rows[1:].tolist()], arrays)
