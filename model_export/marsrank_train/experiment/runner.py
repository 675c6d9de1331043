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
from marsrank.evaluation.measuring import measure
from marsrank.evaluation.timeline import Timeline
from marsrank.files import replacing
from marsrank.logs.summary import counted
from marsrank_train.config import TrainConfig
from marsrank_train.experiment.plan import Variant
from marsrank_train.experiment.runs import Run
from marsrank_train.experiment.tables import Results
from marsrank_train.pipeline import train_checked
from marsrank_train.report import page

REPORT, BEST_SETTINGS = "report.html", "best.toml"
# Part of every run's name, so that runs stored in an older form are made again.
RUN_FORMAT = b"3"


def run_experiment(
    timeline: Timeline, config: TrainConfig, variants: list[Variant], seeds: int, out: Path, say: Callable[[str], None]
) -> Results:
    if distributed.is_torchelastic_launched():
        raise MarsrankError("an experiment runs in one process; leave torchrun out")
    log_digest = _digest(timeline)
    configs = {variant.name: variant.config(config) for variant in variants}
    paths: dict[str, list[Path]] = {name: [] for name in configs}
    missing: dict[Path, tuple[str, TrainConfig]] = {}
    for seed in range(config.seed, config.seed + seeds):
        for name, settings in configs.items():
            own = settings.changed(seed=seed)
            # Named by the log and the settings, so that a result is never taken for another's, nor made twice.
            key = hashlib.sha256(RUN_FORMAT + log_digest + own.model_dump_json().encode()).hexdigest()[:16]
            paths[name].append(path := out / "runs" / f"{own.sparse_model}-{key}.json")
            if not path.exists():
                missing[path] = name, own
    say(f"{counted(len(missing), 'run')} to do, for {counted(len(configs), 'variant')} and {counted(seeds, 'seed')}")
    (out / "runs").mkdir(parents=True, exist_ok=True)
    for number, (path, (name, own)) in enumerate(missing.items(), start=1):
        say(f"Run {number} of {len(missing)}: {name}, seed {own.seed}")
        run = _run(timeline, own)
        with replacing(path) as partial:
            partial.write_text(run.model_dump_json(), "utf-8")

    runs = {name: [Run.model_validate_json(path.read_bytes()) for path in own] for name, own in paths.items()}
    results = Results(variants, runs, config, out / BEST_SETTINGS)
    with replacing(results.settings_path) as partial:
        partial.write_text("\n".join([*results.best_settings, ""]), "utf-8")
    _write_report(out / REPORT, timeline, results)
    return results


def _run(timeline: Timeline, config: TrainConfig) -> Run:
    with tempfile.TemporaryDirectory(prefix="marsrank-") as folder:
        start_ms, networks = train_checked(timeline, config, Path(folder))
        return Run.of(
            assess(measure([Path(folder)], timeline, start_ms), timeline), heat_maps(timeline, start_ms, networks)
        )


def _write_report(path: Path, timeline: Timeline, results: Results) -> None:
    """One run of each variant, its first seed's, stands for it in the charts."""
    firsts = {name: runs[0] for name, runs in results.runs.items()}
    best, of_best = firsts[results.best], f": {results.best}, first seed"
    learned = [one.model_copy(update={"name": name}) for name, run in firsts.items() for one in run.heat_maps[1:]]
    sections = [
        *map(page.table_section, results.tables()),
        page.verdict_section(best.quality, of_best),
        *page.quality_sections(best.quality, best.findings, of_best),
        page.correlation_section(best.heat_maps[:1] + learned),
        *page.decay_sections([(name, decay) for name, run in firsts.items() for decay in run.findings.decays]),
    ]
    notes = [*results.conclusion(), page.measured_on(best.quality)]
    page.write_page(path, "Experiment", timeline, notes, results.warnings, sections)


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
