"""What a test's leads come to, in a sentence or two."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from marsrank.journal.results.intervals import Lead, Split

Measure = Literal["value_per_user", "click_rate", "clicks_per_user"]
MEASURES: dict[Measure, str] = {
    "value_per_user": "value for each user",
    "click_rate": "click rate",
    "clicks_per_user": "clicks for each user",
}
SMALLEST_LEAD = 0.01  # as a share of the control's figure: no test is told to go on for less


class Verdict(NamedTuple):
    text: str
    winner: str | None = None
    more_users: int | None = None


def judge(
    names: Sequence[str], split: Split, measure: Measure, control: float, leads: Sequence[Lead | None]
) -> Verdict:
    """`control` is the control's figure."""
    what, known = MEASURES[measure], {arm: lead for arm, lead in enumerate(leads) if lead and lead.margin}
    if not known:
        return Verdict("No verdict yet: the arms have too few users with a click or a value.")
    ranked = sorted(known, key=lambda arm: -known[arm].mean)
    ahead, behind = ([arm for arm in ranked if known[arm].sign == sign] for sign in (1, -1))

    def listed(arms: list[int]) -> str:
        return " and ".join(f"{names[arm]!r} ({lead_text(known[arm], control)})" for arm in arms)

    if ahead:
        text = f"{names[ahead[0]]!r} wins: it leads {names[0]!r} in {what} by {lead_text(known[ahead[0]], control)}."
        also = f" Also ahead of the control, and perhaps as good: {listed(ahead[1:])}."
        return Verdict(text + also * (len(ahead) > 1), names[ahead[0]])
    if len(behind) == split.counts[:, 1:].any(axis=0).sum():
        return Verdict(f"The control {names[0]!r} wins in {what}, over {listed(behind)}.", names[0])
    text = f"No winner yet in {what}." + f" Behind the control: {listed(behind)}." * bool(behind)
    if not (undecided := [arm for arm in ranked if arm not in behind]):
        return Verdict(text)
    best = known[arm := undecided[0]]
    if not (wanted := max(abs(best.mean), SMALLEST_LEAD * abs(control))):
        return Verdict(text)
    if not (more := split.more_users(arm, best.margin or 0, wanted)):
        return Verdict(f"{text} {listed([arm])} is level with the control, and more users are of little use.", None, 0)
    more = int(float(f"{more:.2g}"))
    gap = f"the gap between {names[arm]!r} and {names[0]!r} stays as it is"
    if wanted > abs(best.mean):
        gap = f"{names[arm]!r} and {names[0]!r} differ by {SMALLEST_LEAD:.0%}, which is more than they do now"
    return Verdict(f"{text} A verdict needs about {more:,} more users, if {gap}.", None, more)


def lead_text(lead: Lead, control: float) -> str:
    """As a share of the control's figure, if that is above 0."""
    scale, form = (control, ".1%") if control > 0 else (1, ".4f")
    return f"{lead.mean / scale:+{form}}" + ("" if lead.margin is None else f" ± {lead.margin / scale:{form}}")
