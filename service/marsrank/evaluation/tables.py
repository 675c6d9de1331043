"""Results as tables of text, which the terminal and the report both show."""

from collections.abc import Iterator
from typing import NamedTuple

from marsrank.versions.quality import (
    ALL,
    NDCG,
    ClickQuality,
    ClickRow,
    Comparison,
    Quality,
    ShelfQuality,
    TopQuality,
    TopRow,
)

LABELLED_ROWS, BESIDE_LISTS = "Labelled rows", f"{NDCG} beside the plain lists"
INTERVALS = "A lead above zero is better, and ± is its paired 95% interval."
MEANINGS = {
    "value": "Value is what the hits earned, divided by all rows.",
    "variety": "Variety is the share of a list's pairs of items with no category and no title phrase in common.",
}


class TextTable(NamedTuple):
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def quality_tables(quality: Quality) -> list[TextTable]:
    """The measure that the verdicts rest on comes first."""
    clicks, top = list(_click_tables(quality.clicks)), list(_top_tables(quality.top))
    return clicks + top if quality.clicks and quality.clicks[0].lead else top + clicks


def warnings_of(quality: Quality, subject: str = "This version") -> list[str]:
    refused = f"{subject} is clearly worse than a plain list, so promoting it needs --force."
    return quality.warnings + ([f"{refused} {quality.refusal}"] if quality.refusal else [])


def comparison_table(comparison: Comparison, version: str, against: str) -> TextTable:
    rows = [
        [row.group, f"{row.rows:,}", figure(row.version), figure(row.against), str(row.lead)] for row in comparison.rows
    ]
    title = f"{version} against {against}: {comparison.measure}"
    return TextTable(title, f"On the same rows. {INTERVALS}", ["group", "rows", version, against, "lead"], rows)


def shelf_tables(shelf: ShelfQuality, version: str) -> list[TextTable]:
    base = _top_cells(shelf.no_rules)
    figures, leads = [[f"no rules ({version})", *base.values()]], []
    for arm in shelf.arms:
        name = f"{arm.arm or shelf.name} ({arm.ranker})"
        own = _top_cells(arm.quality) if arm.quality else {}
        figures.append([name, *(own.get(title, "-") for title in base)])
        if arm.ndcg_lead:
            leads.append([name, str(arm.ndcg_lead), *([str(arm.value_lead)] if arm.value_lead else [])])
    note = f"On the same {shelf.requests:,} rows, with no fatigue and no exploration."
    if any(arm.quality is None for arm in shelf.arms):
        note += " The caller's own list cannot be measured."
    header = ["arm", NDCG, *(["value"] if "value" in base else [])]
    return [
        TextTable(f"The shelf {shelf.name}", note, ["arm", *base], figures),
        TextTable("Its lead over no rules", INTERVALS, header, leads),
    ]


def _top_cells(quality: TopQuality) -> dict[str, str]:
    """Only the figures that the log allows."""
    cells = {NDCG: figure(quality.ndcg), "hit rate": figure(quality.hit_rate), "coverage": f"{quality.coverage:.1%}"}
    if quality.value is not None:
        cells["value"] = figure(quality.value)
    if quality.variety is not None:
        cells["variety"] = f"{quality.variety:.1%}"
    return cells


def _top_tables(rows: list[TopRow]) -> Iterator[TextTable]:
    def cells(name: str, row: TopRow, quality: TopQuality) -> list[str]:
        own = _top_cells(quality)
        return [name, f"{row.requests:,}", *(own.get(title, "-") for title in titles)]

    if not rows:
        return
    titles = list(_top_cells(rows[0].model))
    yield TextTable(
        "The ten best of the whole catalogue",
        "The rows are a sample of the choices, and each asks for a list just before its user chose."
        " Coverage is the share of items in any list."
        + "".join(f" {text}" for title, text in MEANINGS.items() if title in titles),
        ["group", "rows", *titles],
        [cells(row.group, row, row.model) for row in rows]
        + [cells(f"{name} list, {ALL}", rows[0], quality) for name, quality in rows[0].lists.items()],
    )
    yield TextTable(
        BESIDE_LISTS,
        f"The lead is over the best list of each group. {INTERVALS}",
        ["group", "model", "lead", *rows[0].lists],
        [
            [row.group, figure(row.model.ndcg), str(row.lead), *(figure(one.ndcg) for one in row.lists.values())]
            for row in rows
        ],
    )


def _click_tables(rows: list[ClickRow]) -> Iterator[TextTable]:
    def cells(name: str, row: ClickRow, quality: ClickQuality) -> list[str]:
        values = quality.log_loss, quality.slate_ndcg, quality.auc, quality.calibration_error
        return [name, f"{row.rows:,}", *map(figure, values)]

    if not rows:
        return
    yield TextTable(
        LABELLED_ROWS,
        "The rows are a sample of those with a label, clicked or not. Each is scored at the moment when it was shown,"
        " and neither the model nor its calibrator has seen it. Slate NDCG needs slates with both labels.",
        ["group", "rows", "log loss", "slate NDCG", "AUC", "calibration error"],
        [
            *(cells(row.group, row, row.model) for row in rows),
            cells(f"click rates, {ALL}", rows[0], rows[0].click_rates),
        ],
    )
    if rows[0].lead:
        yield TextTable(
            "Log loss beside the items' click rates",
            f"Lower log loss is better. {INTERVALS}",
            ["group", "model", "lead", "click rates"],
            [[row.group, figure(row.model.log_loss), str(row.lead), figure(row.click_rates.log_loss)] for row in rows],
        )
