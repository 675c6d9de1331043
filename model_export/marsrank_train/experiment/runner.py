"""Runs the variants that have no stored result yet, and reports on all of them."""

import hashlib
from pathlib import Path

import orjson

from marsrank.errors import MarsrankError
from marsrank.files import replacing
from marsrank.ranker.routes import Route
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.data.timeline import Timeline
from marsrank_train.evaluation.correlation import find_pairs
from marsrank_train.evaluation.findings import DecayFindings, Findings, heat_maps
from marsrank_train.evaluation.routes import calibrated_scores, calibration_by_route
from marsrank_train.evaluation.summary import metrics_by_tier, trending_list
from marsrank_train.evaluation.users import decays_of
from marsrank_train.experiment.plan import Variant
from marsrank_train.experiment.tables import Results, Table, mars_gains, study_tables
from marsrank_train.models.backbones import MARS_SUFFIX
from marsrank_train.models.network import Network
from marsrank_train.report.page import gain_chart, write_report
from marsrank_train.training.team import join_team
from marsrank_train.training.workshop import TrainingRun

WARM_ROUTES: tuple[Route, ...] = ("sparse", "dense")


def run_experiment(
    timeline: Timeline, config: TrainConfig, variants: list[Variant], seeds: int, out: Path
) -> dict[str, Table]:
    config, log_digest = config.changed(final_epochs=0), _digest(timeline)
    paths: dict[str, list[Path]] = {variant.name: [] for variant in variants}
    missing: dict[Path, TrainConfig] = {}
    for seed in range(config.seed, config.seed + seeds):
        for variant in variants:
            own = config.changed(sparse_model=variant.model, dense_model=variant.model, seed=seed, **variant.changes)
            # Named by the log and the settings, so that a result is never taken for another's, nor made twice.
            key = hashlib.sha256(log_digest + own.model_dump_json().encode()).hexdigest()[:16]
            paths[variant.name].append(path := out / "runs" / f"{variant.model}-{key}.json")
            if not path.exists():
                missing[path] = own
    print(f"{len(missing)} runs to do, for {len(variants)} variants and {seeds} seeds", flush=True)
    if missing:
        _run(Dataset(timeline, config), config, missing)

    results = {name: [Findings.model_validate_json(path.read_bytes()) for path in own] for name, own in paths.items()}
    tables = study_tables(variants, results)
    _report(out / "report.html", variants, results, tables, seeds)
    return tables


def _run(dataset: Dataset, config: TrainConfig, missing: dict[Path, TrainConfig]) -> None:
    with join_team(config.device) as team:
        if team.size > 1:
            raise MarsrankError("an experiment runs in one process, with one variant on each core; leave torchrun out")
        workshop, paths = TrainingRun(dataset, config, team), list(missing)
        for number, fit in workshop.fit([(own.sparse_model, own) for own in missing.values()]):
            with replacing(paths[number]) as partial:
                partial.write_text(measure(fit.checked, workshop, config.dense_from).model_dump_json(), "utf-8")


def measure(network: Network, workshop: TrainingRun, dense_from: int) -> Findings:
    dataset, validation = workshop.dataset, workshop.validation
    rows, _ = calibrated_scores(dict.fromkeys(WARM_ROUTES, network), dataset, validation, dense_from)
    warm, decays = rows.history_length > 0, decays_of(network, dataset, validation)
    return Findings(
        metrics=metrics_by_tier(rows.where(warm), trending_list(dataset, validation).where(warm)),
        calibration=calibration_by_route(rows, WARM_ROUTES, dense_from),
        decays=[DecayFindings.of(network.name, decays)] if decays else [],
        heat_maps=heat_maps(find_pairs(dataset, validation), [network]),
    )


def _report(path: Path, variants: list[Variant], results: Results, tables: dict[str, Table], seeds: int) -> None:
    best = max(results, key=lambda name: sum(run.metrics[0].model.gauc or 0 for run in results[name]))
    # One run of each model stands for it in the charts.
    firsts = {variant.model: results[variant.name][0] for variant in reversed(variants)}
    models = list(dict.fromkeys(variant.model for variant in variants))
    plain = [model for model in models if model.removesuffix(MARS_SUFFIX) not in set(models) - {model}]
    findings = results[best][0].model_copy(
        update={
            "decays": [decay for model in models for decay in firsts[model].decays],
            "heat_maps": results[best][0].heat_maps[:1]
            + [one for model in plain for one in firsts[model].heat_maps[1:]],
        }
    )
    notes = [
        f"Means over the seeds ({seeds}), on examples with a history after the split, which also choose the epoch.",
        "± is a 95% interval of the difference between runs with the same seed. It covers the luck of training only.",
    ]
    gains = mars_gains(results)
    chart = gain_chart("GAUC that MARS adds", gains) if gains else None
    write_report(path, "marsrank experiment", notes, findings, tables=tables, mars_gain=chart, shown_model=best)


def _digest(timeline: Timeline) -> bytes:
    digest = hashlib.sha256(orjson.dumps([timeline.item_attributes, timeline.action_names]))
    arrays, tables = [timeline.attributes_of_item, timeline.action], [timeline.events]
    if shown := timeline.impressions:
        arrays += [shown.label, shown.request]
        tables.append(shown.rows)
    for rows in tables:
        arrays += [rows.user, rows.item, rows.time_ms]
        digest.update(orjson.dumps([values.tolist() for values in rows.features.values()]))
    for array in arrays:
        digest.update(array.tobytes())
    return digest.digest()
