"""Turns findings into the report's charts and tables."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from marsrank.files import replacing
from marsrank.versions.card import TierMetrics
from marsrank_train.evaluation.findings import Calibration, DecayFindings, Findings
from marsrank_train.report import charts
from marsrank_train.report.charts import Axis, Chart, Line


def write_report(path: Path, title: str, notes: list[str], findings: Findings, **experiment: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("marsrank_train.report", ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = environment.get_template("report.html").render(
        title=title,
        notes=notes,
        findings=findings,
        layout=charts,
        gain=gain_chart("GAUC over a trending list", {"marsrank": _gains(findings.metrics)}),
        calibration=_calibration(findings.calibration),
        decay_charts={one.name: [_curves(one), _rates(one), _mixing(one)] for one in findings.decays},
        **experiment,
    )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")


def gain_chart(title: str, gains: dict[str, dict[str, float]]) -> Chart:
    """One line for each name, through its gain in each tier."""
    tiers = list(dict.fromkeys(tier for by_tier in gains.values() for tier in by_tier)) or [""]
    lines = [
        Line(name, [tiers.index(tier) for tier in by_tier], list(by_tier.values())) for name, by_tier in gains.items()
    ]
    values = [0.0, *(value for line in lines for value in line.ys)]
    return Chart(title, Axis.named("events in the history", tiers), Axis.linear("gain", values), lines)


def _gains(metrics: list[TierMetrics]) -> dict[str, float]:
    return {
        row.tier: row.model.gauc - row.popularity.gauc
        for row in metrics
        if row.tier != "warm" and row.model.gauc is not None and row.popularity.gauc is not None
    }


def _calibration(routes: Sequence[Calibration]) -> Chart:
    values = [0.0, *(value for one in routes for value in one.scores + one.observed)]
    x, y = Axis.linear("mean score", values), Axis.linear("share chosen", values)
    lines = [
        Line(f"{one.name}: error {one.error:.4f} on {one.rows:,} rows", one.scores, one.observed) for one in routes
    ]
    return Chart("Calibration", x, y, [*lines, Line("perfect", [0, x.high], [0, x.high], dots=False, is_guide=True)])


def _curves(decay: DecayFindings) -> Chart:
    rates = np.array(decay.rate_quantiles)[:, 2]
    x = Axis.log("age in days", [0.1 / rates.max(), 2 / rates.min()])
    ages = np.geomspace(x.low, x.high, 80)
    left = np.exp(-np.outer(rates, ages))
    lines = [
        Line(
            f"k = {k}: half-life {float(f'{math.log(2) / rate:.3g}'):,g} days",
            ages.tolist(),
            left[k].tolist(),
            dots=False,
        )
        for k, rate in enumerate(rates)
    ]
    mixed = Line("mixed by the mean α", ages.tolist(), (decay.mixing @ left).tolist(), dots=False, is_guide=True)
    return Chart("Decay at the median rates", x, Axis.linear("weight", [1.0]), [*lines, mixed])


def _rates(decay: DecayFindings) -> Chart:
    x = Axis.log("λ per day", [rate for quantiles in decay.rate_quantiles for rate in quantiles])
    lines = [Line(f"k = {k}", quantiles, [5, 25, 50, 75, 95]) for k, quantiles in enumerate(decay.rate_quantiles)]
    return Chart("The distribution of λ", x, Axis.linear("% of users below", [100.0]), lines)


def _mixing(decay: DecayFindings) -> Chart:
    by_rate = np.array(list(decay.mixing_by_tier.values())).T
    lines = [Line(f"k = {k}", range(len(shares)), shares.tolist()) for k, shares in enumerate(by_rate)]
    x = Axis.named("events in the history", list(decay.mixing_by_tier))
    return Chart("α against history length", x, Axis.linear("mean α", [by_rate.max()]), lines)
