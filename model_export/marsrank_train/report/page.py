"""Turns findings into the report's charts and tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np

from marsrank.evaluation.assessment import RATE_LEVELS, Calibration, DecaySummary, Findings
from marsrank.evaluation.correlation import HeatMap
from marsrank.evaluation.sample import route_group, tier_group
from marsrank.evaluation.tables import BESIDE_LISTS, LABELLED_ROWS, TextTable, quality_tables, warnings_of
from marsrank.evaluation.timeline import Timeline
from marsrank.events import format_time, now_ms
from marsrank.files import replacing
from marsrank.logs.summary import counted
from marsrank.ranker.routes import TIERS
from marsrank.versions.card import ModelCard
from marsrank.versions.quality import NDCG, Quality
from marsrank_train.report import charts
from marsrank_train.report.charts import Axis, Chart, Line

# The group of each history tier, as tables name it.
TIER_GROUPS = {route_group("cold"): "0"} | {tier_group(tier): tier for tier in TIERS[1:]}
SYMBOLS = (
    "MARS weighs a past event by its age, with several curves that fade at different speeds: k numbers the curves from"
    " the fastest, λ is a curve's rate of decay per day, and α is that curve's share in a user's mix."
)


@dataclass(frozen=True)
class Section:
    title: str
    notes: Sequence[str] = ()
    table: TextTable | None = None
    charts: Sequence[Chart] = ()
    heat_maps: Sequence[HeatMap] = ()
    is_folded: bool = False


def write_page(
    path: Path, subject: str, timeline: Timeline, notes: Sequence[str], warnings: Sequence[str], sections: list[Section]
) -> None:
    """The title tells two reports apart, also in a browser's tabs and on paper."""
    title, made = f"{subject} on {timeline.source}", format_time(now_ms())
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("marsrank_train.report", ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.get_template("report.html")
    notes = [*notes, _contents(timeline)]
    page = template.render(title=title, made=made, notes=notes, warnings=warnings, sections=sections, layout=charts)
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8")


def write_training_report(
    path: Path, version: str, timeline: Timeline, card: ModelCard, findings: Findings, heat_maps: Sequence[HeatMap]
) -> None:
    assert card.quality is not None
    notes = [
        "Routes: " + ", ".join(f"{route} {one.model}" for route, one in card.routes.items()) + ".",
        card.score_meaning,
        measured_on(card.quality),
    ]
    sections = [
        verdict_section(card.quality),
        *quality_sections(card.quality, findings),
        *decay_sections([("", decay) for decay in findings.decays]),
        correlation_section(heat_maps),
    ]
    write_page(path, f"Version {version}, trained", timeline, notes, warnings_of(card.quality), sections)


def measured_on(quality: Quality) -> str:
    return f"Measured on the rows from {format_time(quality.from_ms)} on, before training saw them."


def _contents(timeline: Timeline) -> str:
    """Each kind of row has its own end, since a log's labels may stop before its choices do."""
    kinds = {"chosen": timeline.events, "shown and not chosen": timeline.skips, "rejected": timeline.rejections}
    found = {kind: rows for kind, rows in kinds.items() if rows}
    ends = {kind: format_time(int(rows.time_ms.max())) for kind, rows in found.items()}
    total = f"The log has {counted(sum(map(len, found.values())), 'distinct row')}"
    if len(found) == 1:
        return f"{total}, up to {max(ends.values())}."
    return f"{total}: " + "; ".join(f"{len(rows):,} {kind}, up to {ends[kind]}" for kind, rows in found.items()) + "."


def verdict_section(quality: Quality, suffix: str = "") -> Section:
    return Section("Verdicts" + suffix, [verdict.text for verdict in quality.verdicts])


def table_section(table: TextTable) -> Section:
    return Section(table.title, [table.note], table)


def quality_sections(quality: Quality, findings: Findings, suffix: str = "") -> list[Section]:
    beside: dict[str, list[Chart]] = {}
    if rows := {TIER_GROUPS[row.group]: row for row in quality.top if row.group in TIER_GROUPS}:
        lines = {"model": {tier: row.model.ndcg for tier, row in rows.items()}}
        for name in quality.top[0].lists:
            lines[name] = {tier: row.lists[name].ndcg for tier, row in rows.items()}
        beside[BESIDE_LISTS] = [tier_chart("By history length", NDCG, lines)]
    if findings.calibration:
        beside[LABELLED_ROWS] = [_calibration(findings.calibration)]
    return [Section(one.title + suffix, [one.note], one, beside.get(one.title, ())) for one in quality_tables(quality)]


def decay_sections(decays: Sequence[tuple[str, DecaySummary]]) -> list[Section]:
    """Takes each with the name of its variant, if any. An experiment has many, so there they start folded."""
    sections = [
        Section(
            f"Time decay: {route_group(decay.route)}" + (f", {variant}" if variant else ""),
            [f"{decay.model}, on {counted(decay.requests, 'sampled request')} of the users whom this route serves."],
            charts=[_curves(decay), _rates(decay), _mixing(decay)],
            is_folded=bool(variant),
        )
        for variant, decay in decays
    ]
    return [Section("Time decay", [SYMBOLS]), *sections] if sections else []


def correlation_section(heat_maps: Sequence[HeatMap]) -> Section:
    if not heat_maps:
        note = "The heat maps need users with a history who chose items of at least two categories that differ."
        return Section("Semantic-temporal correlation", [note])
    notes = [
        f"For candidates of the category “{heat_maps[0].categories[0]}”: how much a past event matters, by its category"
        " (rows) and its position counted back (columns). The data's map is the mutual information with choosing that"
        " category. A model's map is the weight that it gives the event. Each map has its own scale.",
        "A hatched cell has no data, and is left out of the Pearson correlation.",
    ]
    return Section("Semantic-temporal correlation", notes, heat_maps=heat_maps)


def tier_chart(title: str, measure: str, values: dict[str, dict[str, float]]) -> Chart:
    """One line for each name, through its value in each history tier."""
    tiers = [tier for tier in TIER_GROUPS.values() if any(tier in by_tier for by_tier in values.values())]
    lines = [Line(name, list(map(tiers.index, by_tier)), list(by_tier.values())) for name, by_tier in values.items()]
    heights = [value for line in lines for value in line.ys]
    return Chart(title, Axis.named("events in the history", tiers), Axis.linear(measure, heights), lines)


def _calibration(routes: Sequence[Calibration]) -> Chart:
    values = [value for one in routes for value in one.scores + one.observed]
    x, y = Axis.linear("mean score", values), Axis.linear("share clicked", values)
    lines = [
        Line(
            f"{route_group(one.route)}: calibration error {one.error:.4f}, {one.rows:,} rows", one.scores, one.observed
        )
        for one in routes
    ]
    perfect = Line("perfect", [0, x.high], [0, x.high], dots=False, is_guide=True)
    return Chart("Calibration", x, y, [*lines, perfect])


def _curves(decay: DecaySummary) -> Chart:
    rates = np.array(decay.rate_quantiles)[:, RATE_LEVELS.index(0.5)]
    x = Axis.log("age in days", [0.1 / rates.max(), 2 / rates.min()])
    ages = np.geomspace(x.low, x.high, 80)
    left = np.exp(-np.outer(rates, ages))
    lines = [
        Line(f"k = {k}: half-life {_duration(math.log(2) / rate)}", ages.tolist(), left[k].tolist(), dots=False)
        for k, rate in enumerate(rates)
    ]
    mixed = Line("mixed by the mean α", ages.tolist(), (decay.mixing @ left).tolist(), dots=False, is_guide=True)
    return Chart("Decay at the median rates", x, Axis.linear("weight", [1.0]), [*lines, mixed])


def _rates(decay: DecaySummary) -> Chart:
    x = Axis.log("λ per day", [rate for quantiles in decay.rate_quantiles for rate in quantiles])
    levels = [100 * level for level in RATE_LEVELS]
    lines = [Line(f"k = {k}", quantiles, levels) for k, quantiles in enumerate(decay.rate_quantiles)]
    return Chart("The distribution of λ", x, Axis.linear("% of requests below", [100.0]), lines)


def _mixing(decay: DecaySummary) -> Chart:
    shares = {
        f"k = {k}": {tier: mixing[k] for tier, mixing in decay.mixing_by_tier.items()} for k in range(len(decay.mixing))
    }
    return tier_chart("α against history length", "mean α", shares)


def _duration(days: float) -> str:
    value, unit = next(
        (
            (days * per_day, unit)
            for per_day, unit in ((1, "days"), (24, "hours"), (1440, "minutes"))
            if days * per_day >= 1
        ),
        (days * 86_400, "seconds"),
    )
    return f"{float(f'{value:.3g}'):,g} {unit}"
