"""A comparison as a table and as JSON. The terminal and the page show the same table."""

from dataclasses import asdict

import orjson

from marsrank.events import format_time
from marsrank.journal.results.comparison import Comparison
from marsrank.journal.results.intervals import Lead

NO_TEST = "The journal holds no test in this time. Give a shelf some arms in shelves.toml, or start a canary."
TABLE_NOTE = "A lead is over the control, which is the first arm. Its 95% interval holds however often you look."
NOT_IN_JSON = ("since_ms", "until_ms", "figures", "course")


def title_of(test: Comparison) -> str:
    return (f"Shelf {test.shelf!r}" if test.shelf else "The canary") + " (ended)" * test.has_ended


def period_of(test: Comparison) -> str:
    return f"From {format_time(test.since_ms)} to {format_time(test.until_ms)}"


def table_of(test: Comparison) -> tuple[list[str], list[list[str]]]:
    """The header and the rows."""
    has_rates = any(arm.click_rate is not None for arm in test.arms)
    header = ["arm", "users", "click rate" if has_rates else "clicks a user", "click lead"]
    header += ["purchases a user", "value a user", "value lead"]
    rows = []
    for place, arm in enumerate(test.arms):
        clicks = [_figure(arm.click_rate if has_rates else arm.clicks_per_user), _lead(arm.click_lead)]
        value = [_figure(arm.value_per_user), _lead(arm.value_lead if place else None)]
        rows.append([printable(arm.arm), f"{arm.users:,}", *clicks, _figure(arm.purchases_per_user), *value])
    columns = len(header) if test.measure == "value_per_user" else header.index("purchases a user")
    return header[:columns], [row[:columns] for row in rows]


def json_of(tests: list[Comparison]) -> str:
    latest = {test.shelf: test for test in tests}
    described = [
        {"shelf": test.shelf, "since": test.since_ms / 1000, "until": test.until_ms / 1000}
        | {name: value for name, value in asdict(test).items() if name not in NOT_IN_JSON}
        for test in tests
    ]
    whole = {"arms": [arm for test in latest.values() for arm in test.arms], "tests": described}
    return orjson.dumps(whole, option=orjson.OPT_INDENT_2).decode()


def printable(name: str) -> str:
    """A terminal would obey some of the characters that a name may hold."""
    return name if name.isprintable() else repr(name)


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.4f}"


def _lead(lead: Lead | None) -> str:
    return "-" if lead is None else f"{lead.mean:+,.4f} ± {_figure(lead.margin)}"
