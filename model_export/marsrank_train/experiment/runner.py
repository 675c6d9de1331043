"""Runs the variants that have no stored result yet, and reports on all of them."""

import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path

import orjson
from torch import distributed

from marsrank.errors import MarsrankError
from marsrank.evaluation.assessment import assess
from marsrank.evaluation.correlation import heat_maps
from marsrank.evaluation.timeline import Timeline
from marsrank.files import replacing
from marsrank_train.config import TrainConfig
from marsrank_train.experiment.plan import Variant
from marsrank_train.experiment.runs import Run
from marsrank_train.experiment.tables import Results
from marsrank_train.pipeline import train_checked
from marsrank_train.report import page

REPORT = "report.html"
# Part of every run's name, so that runs stored in an older form are made again.
RUN_FORMAT = b"2"


def run_experiment(
    timeline: Timeline, config: TrainConfig, variants: list[Variant], seeds: int, out: Path, say: Callable[[str], None]
) -> Results:
    if distributed.is_torchelastic_launched():
        raise MarsrankError("an experiment runs in one process; leave torchrun out")
    log_digest = _digest(timeline)
    paths: dict[str, list[Path]] = {variant.name: [] for variant in variants}
    missing: dict[Path, tuple[str, TrainConfig]] = {}
    for seed in range(config.seed, config.seed + seeds):
        for variant in variants:
            own = config.changed(sparse_model=variant.model, dense_model=variant.model, seed=seed, **variant.changes)
            # Named by the log and the settings, so that a result is never taken for another's, nor made twice.
            key = hashlib.sha256(RUN_FORMAT + log_digest + own.model_dump_json().encode()).hexdigest()[:16]
            paths[variant.name].append(path := out / "runs" / f"{variant.model}-{key}.json")
            if not path.exists():
                missing.setdefault(path, (variant.name, own))
    say(f"{len(missing)} runs to do, for {len(variants)} variants and {seeds} seeds")
    (out / "runs").mkdir(parents=True, exist_ok=True)
    for number, (path, (name, own)) in enumerate(missing.items(), start=1):
        say(f"Run {number} of {len(missing)}: {name}, seed {own.seed}")
        run = _run(timeline, own)
        with replacing(path) as partial:
            partial.write_text(run.model_dump_json(), "utf-8")

    runs = {name: [Run.model_validate_json(path.read_bytes()) for path in own] for name, own in paths.items()}
    results = Results(variants, runs)
    _write_report(out / REPORT, results)
    return results


def _run(timeline: Timeline, config: TrainConfig) -> Run:
    with tempfile.TemporaryDirectory(prefix="marsrank-") as folder:
        start_ms, networks = train_checked(timeline, config, Path(folder))
        return Run.of(assess(Path(folder), timeline, start_ms), heat_maps(timeline, start_ms, networks))


def _write_report(path: Path, results: Results) -> None:
    """One run of each variant, its first seed's, stands for it in the charts."""
    firsts = {name: runs[0] for name, runs in results.runs.items()}
    best = firsts[results.best]
    learned = [one.model_copy(update={"name": name}) for name, run in firsts.items() for one in run.heat_maps[1:]]
    sections = [
        *map(page.table_section, results.tables()),
        *page.quality_sections(best.quality, best.findings, f": {results.best}, first seed"),
        page.correlation_section(best.heat_maps[:1] + learned),
        *(page.decay_section(decay, name) for name, run in firsts.items() for decay in run.findings.decays),
    ]
    page.write_page(path, "marsrank experiment", [results.conclusion()], results.warnings, sections)


def _digest(timeline: Timeline) -> bytes:
    digest = hashlib.sha256(orjson.dumps([timeline.item_ids, timeline.item_attributes, timeline.action_names]))
    arrays = [timeline.attributes_of_item, timeline.in_items_file, timeline.action, timeline.targets]
    tables = [timeline.events]
    if shown := timeline.impressions:
        arrays += [shown.label, shown.request, shown.position]
        tables.append(shown.rows)
    for rows in tables:
        arrays += [rows.user, rows.item, rows.time_ms]
        digest.update(orjson.dumps([values.tolist() for values in rows.features.values()]))
    for array in arrays:
        digest.update(array.tobytes())
    return digest.digest()
