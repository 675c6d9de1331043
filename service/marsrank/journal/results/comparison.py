"""Compares the arms of each test in a journal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from marsrank.errors import MarsrankError
from marsrank.events import LATEST_MS, format_time
from marsrank.journal.format import GapRecord
from marsrank.journal.results.intervals import Lead, Numbers, cap_of, capped
from marsrank.journal.results.outcomes import Cohort, Outcomes
from marsrank.journal.results.reading import TestKey, Traffic, read_traffic
from marsrank.journal.results.verdict import Measure, Verdict, judge

LOOKS = 14  # the points of a lead's course
# A test may have begun in removed files if its first list follows them within so many of its usual pauses.
PAUSES = 20
FEW_ROWS = 20  # so few may all be clicks, even where showings are reported
MANY_MOVED = 0.02


@dataclass(frozen=True)
class ArmResult:
    shelf: str
    arm: str
    users: int
    shown: int
    clicks: int
    click_rate: float | None
    clicks_per_user: float | None
    purchases_per_user: float | None
    value: float
    value_per_user: float | None
    click_lead: Lead | None  # in the click rate, or without showings in clicks for each user
    value_lead: Lead | None


@dataclass(frozen=True)
class Comparison:
    shelf: str
    since_ms: int
    until_ms: int
    has_ended: bool
    arms: list[ArmResult]  # the first is the control
    measure: Measure
    verdict: str
    winner: str | None
    more_users: int | None
    warnings: list[str]
    figures: list[float]  # each arm's measure as the leads count it, which is under the cap
    course: list[tuple[int, list[Lead | None]]]  # the leads in the measure, as they stood at some times


def compare_tests(journal: Path, shelf: str | None, since_ms: int, with_course: bool = False) -> list[Comparison]:
    """By shelf, and a shelf's latest test last."""
    traffic = read_traffic(journal, shelf, since_ms)
    if shelf is not None and not traffic.lists:
        what = f"test on the shelf {shelf!r}" if shelf else "canary"
        raise MarsrankError(f"{journal} holds no {what} in this time; without --shelf you see all tests that it holds")
    tests = sorted(traffic.lists, key=lambda test: (test[0], traffic.lists[test]["arrived_ms"].max()))
    return [_compare(traffic, test, since_ms, with_course) for test in tests]


def _compare(traffic: Traffic, test: TestKey, since_ms: int, with_course: bool) -> Comparison:
    (shelf, names), cohort = test, Cohort(traffic, test)
    outcomes = cohort.outcomes()
    split = outcomes.split
    users, shown, clicks, value = (
        np.bincount(split.arms, one, len(names)) for one in (None, outcomes.shown, outcomes.clicks, outcomes.value)
    )
    # Where only clicks are reported, every click rate would be 1.
    has_rates = bool(cohort.passed_over.any() and ((cohort.passed_over > 0) | (shown < FEW_ROWS)).all())
    by_clicks: Measure = "click_rate" if has_rates else "clicks_per_user"
    measure: Measure = "value_per_user" if outcomes.value.any() or outcomes.purchases.any() else by_clicks
    silent = [name for name, count, rows in zip(names, users, shown, strict=True) if count and not rows and shown.any()]

    rates, click_means = split.means(outcomes.clicks, outcomes.shown), split.means(outcomes.clicks)
    purchase_means, value_means = split.means(outcomes.purchases), split.means(outcomes.value)
    value_leads, click_leads = split.leads(outcomes.value), split.leads(*_amounts(outcomes, by_clicks))
    click_leads = [lead if shown[0] and shown[arm] else None for arm, lead in enumerate(click_leads)]
    arms = [
        ArmResult(
            shelf=shelf,
            arm=name,
            users=int(users[arm]),
            shown=int(shown[arm]),
            clicks=int(clicks[arm]),
            click_rate=rates[arm] if has_rates else None,
            clicks_per_user=click_means[arm],
            purchases_per_user=purchase_means[arm],
            value=float(value[arm]),
            value_per_user=value_means[arm],
            click_lead=click_leads[arm],
            value_lead=value_leads[arm] if arm else Lead(0.0, 0.0),
        )
        for arm, name in enumerate(names)
    ]

    warnings = [*_split_warnings(names, cohort, outcomes), *_gap_warnings(traffic.gaps, cohort, since_ms)]
    warnings += [f"No event cites a list of {name!r}, so its clicks cannot be compared." for name in silent]
    if cut := np.count_nonzero(abs(outcomes.value) > (cap := cap_of(abs(outcomes.value)))):
        warnings.append(
            f"The leads count no user's value beyond {cap:,.2f}, which cuts {cut:,} of them. "
            "The value for each user counts all of it."
        )
    leads = value_leads if measure == "value_per_user" else click_leads
    figures = [mean or 0.0 for mean in split.means(*capped(*_amounts(outcomes, measure)))]
    verdict = judge(names, split, measure, figures[0], leads)
    if not split.is_as_asked():
        verdict = Verdict("No verdict: the split is not the one asked for, so the arms' users may not be alike.")

    course = []
    for time_ms in np.linspace(cohort.since_ms, cohort.until_ms, LOOKS + 1)[1:-1].tolist() if with_course else ():
        then = cohort.outcomes(int(time_ms))
        course.append((int(time_ms), then.split.leads(*_amounts(then, measure))))
    course.append((cohort.until_ms, leads))
    period = cohort.since_ms, cohort.until_ms, cohort.end_ms < LATEST_MS
    return Comparison(shelf, *period, arms, measure, *verdict, warnings, figures, course)


def _amounts(outcomes: Outcomes, measure: Measure) -> tuple[Numbers, Numbers | None]:
    amounts = outcomes.value if measure == "value_per_user" else outcomes.clicks
    return amounts, outcomes.shown if measure == "click_rate" else None


def _split_warnings(names: Sequence[str], cohort: Cohort, outcomes: Outcomes) -> Iterator[str]:
    split = outcomes.split
    if not split.is_as_asked():
        counts = zip(names, split.counts.sum(axis=0), split.expected(), strict=True)
        found = ", ".join(f"{name!r} has {has:,.0f} users for {due:,.0f} expected" for name, has, due in counts)
        yield f"The split is not the one asked for: {found}. Look for records that are missing from one arm."
    if len(split.shares) > 1:
        yield "The shares changed during the test. Each user is compared with those who came under the same shares."
    if cohort.moved > MANY_MOVED * len(split.arms):
        yield (
            f"{cohort.moved:,} users later got lists of another arm, after a login or a change of shares. "
            "They count for their first arm, which makes the leads smaller."
        )


def _gap_warnings(gaps: list[GapRecord], cohort: Cohort, since_ms: int) -> Iterator[str]:
    removed_ms = max((gap.until_ms for gap in gaps if not gap.dropped), default=0)
    pause_ms = (cohort.last_arrived_ms - cohort.first_arrived_ms) / cohort.lists
    if removed_ms > since_ms and cohort.first_arrived_ms <= removed_ms + max(PAUSES * pause_ms, 1000):
        yield (
            f"The journal has dropped its oldest records, up to {format_time(removed_ms)}, and the start of this test "
            "may be among them. Raise --journal-max-mb to keep a whole test."
        )
    within = [
        gap for gap in gaps if gap.dropped and gap.until_ms >= cohort.first_arrived_ms and gap.since_ms < cohort.end_ms
    ]
    if within:
        first, last = min(gap.since_ms for gap in within), max(gap.until_ms for gap in within)
        yield (
            f"The journal dropped {sum(gap.dropped for gap in within):,} records that it could not write, "
            f"from {format_time(first)} to {format_time(last)}. Their lists and events are missing."
        )
