"""Says in plain words what the figures mean."""

from collections.abc import Sequence
from typing import NamedTuple

from marsrank.evaluation.sample import route_group
from marsrank.logs.summary import counted
from marsrank.ranker.routes import ROUTES, Route
from marsrank.versions.quality import ALL, NDCG, ClickRow, Difference, Quality, Status, TopRow, Verdict

# With fewer rows or users than these, an interval is itself too uncertain to decide anything.
LEAST_ROWS, LEAST_USERS = 200, 30
# One route refuses the whole version only if all of its interval is this much worse than the list.
INTOLERABLE_SHARE = 0.1
ROW, LABELLED_ROW, CHOSEN_ROW = "row", "labelled row", "chosen row"
VERBS = {"better": "beats", "level": "is level with", "worse": "is worse than"}


def status_of(rows: int, users: int, lead: Difference) -> Status:
    if rows < LEAST_ROWS or users < LEAST_USERS:
        return "too_little"
    return "worse" if lead.clearly_below else "better" if lead.clearly_above else "level"


class PairedResult(NamedTuple):
    """Two rankers on the same rows, by one measure."""

    rows: int
    users: int
    measure: str
    ours: float
    rival: str
    theirs: float
    lead: Difference
    row_name: str = ROW

    @property
    def status(self) -> Status:
        return status_of(self.rows, self.users, self.lead)

    @property
    def is_intolerable(self) -> bool:
        return self.status == "worse" and self.lead.mean + (self.lead.margin or 0) < -INTOLERABLE_SHARE * self.theirs

    def sentence(self, subject: str) -> str:
        if self.status == "too_little":
            return f"{subject} was validated on too little: {self.shortfall()}."
        return f"{subject} {VERBS[self.status]} {self.rival}: {self.measure} {self.ours:.4f} against {self.theirs:.4f}."

    def shortfall(self) -> str:
        rows, users = counted(self.rows, self.row_name), counted(self.users, "user")
        return f"{rows} of {users}, where a verdict needs {LEAST_ROWS} rows of {LEAST_USERS} users"


def judge(from_ms: int, top: list[TopRow], clicks: list[ClickRow], warnings: Sequence[str] = ()) -> Quality:
    """A click model is judged by its log loss. It predicts what happens once an item is shown, not what is chosen."""
    by_log_loss = {
        row.group: PairedResult(
            row.rows,
            row.users,
            "log loss",
            row.model.log_loss,
            "the items' click rates",
            row.click_rates.log_loss,
            row.lead,
            LABELLED_ROW,
        )
        for row in clicks
        if row.lead and row.model.log_loss is not None and row.click_rates.log_loss is not None
    }
    # With two kinds of rows on show, a count has to say which it counts.
    row_name = LABELLED_ROW if by_log_loss else CHOSEN_ROW if clicks else ROW
    results = by_log_loss or {
        row.group: PairedResult(
            row.requests,
            row.users,
            NDCG,
            row.model.ndcg,
            f"the {row.best_list} list",
            row.lists[row.best_list].ndcg,
            row.lead,
            row_name,
        )
        for row in top
    }
    overall, warnings = results.get(ALL), list(warnings)
    if not overall or overall.status == "too_little":
        held = overall.shortfall() if overall else f"no {row_name}"
        lack = "is too small" if row_name == ROW else f"has too few {row_name}s"
        figures = "these figures" if row_name == ROW else "their figures"
        warnings.append(f"The log {lack} to judge by, and {figures} are mostly chance. Its newest part has {held}.")
    refusals = [overall.sentence("Over all rows it")] if overall and overall.status == "worse" else []
    verdicts = []
    for route in ROUTES:
        verdicts.append(_verdict(route, result := results.get(route_group(route)), row_name))
        if result and result.is_intolerable:
            refusals.append(verdicts[-1].text)
    refusal = " ".join(refusals) or None
    return Quality(from_ms=from_ms, top=top, clicks=clicks, verdicts=verdicts, warnings=warnings, refusal=refusal)


def _verdict(route: Route, result: PairedResult | None, row_name: str) -> Verdict:
    subject = f"The {route_group(route)}"
    if result is None:
        text = f"{subject} was not validated: no newer {row_name} takes it."
        return Verdict(route=route, status="too_little", text=text)
    return Verdict(route=route, status=result.status, text=result.sentence(subject))
