"""An experiment's results as tables of text. The first row of each is its header."""

from statistics import fmean

from marsrank.ranker.routes import TIERS
from marsrank_train.evaluation.findings import Findings
from marsrank_train.experiment.intervals import paired_difference
from marsrank_train.experiment.plan import Variant
from marsrank_train.models.backbones import MARS_SUFFIX

Table = list[list[str]]
Results = dict[str, list[Findings]]  # by variant, in the order of the seeds


def study_tables(variants: list[Variant], results: Results) -> dict[str, Table]:
    tables: dict[str, Table] = {}
    for study in dict.fromkeys(variant.study for variant in variants):
        names = [variant.name for variant in variants if variant.study == study]
        tables[study] = [["variant", "GAUC", f"against {names[0]}", "AUC", "log loss"]]
        for name in names:
            gauc, auc, log_loss = (_mean(_values(results[name], "warm", of)) for of in ("gauc", "auc", "log_loss"))
            gain = "" if name == names[0] else _difference(results[name], results[names[0]], "warm", "gauc")
            tables[study].append([name, gauc, gain, auc, log_loss])
    tiers = ("warm", *TIERS[1:])
    for measure in ("gauc", "auc") if _mars_pairs(results) else ():
        tables[f"What MARS adds to {measure.upper()}, by history length"] = [["backbone", *tiers]] + [
            [name, *(_difference(results[name + MARS_SUFFIX], results[name], tier, measure) for tier in tiers)]
            for name in _mars_pairs(results)
        ]
    return tables


def mars_gains(results: Results) -> dict[str, dict[str, float]]:
    return {
        name: {
            tier: fmean(with_mars) - fmean(_values(results[name], tier, "gauc"))
            for tier in TIERS[1:]
            if (with_mars := _values(results[name + MARS_SUFFIX], tier, "gauc"))
        }
        for name in _mars_pairs(results)
    }


def _mars_pairs(results: Results) -> list[str]:
    return [name for name in results if name + MARS_SUFFIX in results]


def _values(runs: list[Findings], tier: str, measure: str) -> list[float]:
    values = [getattr(row.model, measure) for run in runs for row in run.metrics if row.tier == tier]
    return [value for value in values if value is not None]


def _mean(values: list[float]) -> str:
    return f"{fmean(values):.4f}" if values else "-"


def _difference(runs: list[Findings], baseline: list[Findings], tier: str, measure: str) -> str:
    if not (values := _values(runs, tier, measure)):
        return "-"
    mean, margin = paired_difference(values, _values(baseline, tier, measure))
    return f"{mean:+.4f}" + ("" if margin is None else f" ± {margin:.4f}")
