"""How well a version did on rows that it had not seen. Its card keeps this, and `evaluate --json` prints it."""

from typing import Literal

from pydantic import BaseModel, Field

from marsrank.ranker.routes import Route

TOP = 10
NDCG = f"NDCG@{TOP}"
ALL, WARM = "all", "with a history"
Status = Literal["better", "level", "worse", "too_little"]


class Difference(BaseModel):
    """A mean of paired differences, with its 95% interval."""

    mean: float = Field(description="The mean difference on the same rows. Above zero is better, for log loss too.")
    margin: float | None = Field(description="Half the width of its 95% interval. Null with fewer than two users.")

    @property
    def clearly_below(self) -> bool:
        return self.margin is not None and self.mean + self.margin < 0

    @property
    def clearly_above(self) -> bool:
        return self.margin is not None and self.mean - self.margin > 0

    def __str__(self) -> str:
        return f"{self.mean:+.4f}" + ("" if self.margin is None else f" ± {self.margin:.4f}")


class TopQuality(BaseModel):
    ndcg: float = Field(
        description="NDCG@10: 1 if the chosen item came first, less further down, and 0 if it was absent."
    )
    hit_rate: float = Field(description="The share of lists that held the chosen item.")
    coverage: float = Field(description="The share of the catalogue that was in some list.")
    value: float | None = Field(
        default=None, description="What the hits earned, divided by all rows. Null if the log has no values."
    )
    variety: float | None = Field(
        default=None,
        description="The share of pairs of items in a list that have no category and no two-word phrase of their "
        "titles in common. Null if items have neither.",
    )


class TopRow(BaseModel):
    """The ten best of the whole catalogue, for one group of requests."""

    group: str = Field(description="`all`, `with a history`, a route, a length of history, `repeats` or `first times`.")
    requests: int = Field(description="How many rows of the log were measured.")
    users: int = Field(description="How many users those rows came from.")
    model: TopQuality = Field(description="The version's figures.")
    lists: dict[str, TopQuality] = Field(
        description="Those of `trending`, `neighbours` and, with repeats, `buy again`."
    )
    best_list: str = Field(description="The list with the highest NDCG@10 in this group.")
    lead: Difference = Field(description="The lead in NDCG@10 over the best list.")


class ClickQuality(BaseModel):
    log_loss: float | None = Field(description="Lower is better. Null if scores are no click probabilities.")
    auc: float | None = Field(description="The chance that a clicked row outscores another. Null with one label only.")
    calibration_error: float | None = Field(description="The mean gap between scores and clicks, in ten bins.")
    slate_ndcg: float | None = Field(description="NDCG@10 within the slates that have both labels, if any has.")


class ClickRow(BaseModel):
    """Labelled rows of one group."""

    group: str = Field(description="`all`, `with a history`, a route, a length of history, `repeats` or `first times`.")
    rows: int = Field(description="How many labelled rows were measured.")
    users: int = Field(description="How many users those rows came from.")
    model: ClickQuality = Field(description="The version's figures.")
    click_rates: ClickQuality = Field(description="Those of scoring each item by its live click rate.")
    lead: Difference | None = Field(description="The lead in log loss over the click rates.")


class Verdict(BaseModel):
    route: Route = Field(description="The route that is judged.")
    status: Status = Field(description="How it compares with the best plain list, or that it had too few rows.")
    text: str = Field(description="The same as a sentence, with the figures.")


class Quality(BaseModel):
    from_ms: int = Field(description="Rows from this time on were measured, in unix milliseconds.")
    top: list[TopRow] = Field(description="The ten best of the whole catalogue, by group. `all` comes first.")
    clicks: list[ClickRow] = Field(description="Labelled rows, by group. Empty if the log has none.")
    verdicts: list[Verdict] = Field(description="One for each route.")
    warnings: list[str] = Field(description="Reasons to distrust the figures.")
    refusal: str | None = Field(description="Why promoting the version needs `--force`, if it does.")

    @property
    def headline(self) -> str:
        if self.clicks and self.clicks[0].model.log_loss is not None:
            return f"log loss {self.clicks[0].model.log_loss:.4f}"
        return f"{NDCG} {self.top[0].model.ndcg:.4f}" if self.top else "-"


class ComparisonRow(BaseModel):
    group: str
    rows: int
    version: float
    against: float
    lead: Difference


class Comparison(BaseModel):
    measure: str
    status: Status
    text: str
    rows: list[ComparisonRow]  # ALL comes first


class Succession(BaseModel):
    """How a retrained version did against the one that was active, on rows that neither had seen."""

    against: str
    from_ms: int
    comparison: Comparison
    is_on_clicks: bool  # lists were judged by clicks in lists, for lack of other choices

    @property
    def is_worse(self) -> bool:
        return self.comparison.status == "worse"

    def sentence(self, version: str) -> str:
        rows = self.comparison.rows[0].rows if self.comparison.rows else 0
        if not rows:
            return f"{version} could not be compared with {self.against}: no row is new to both."
        text = (
            f"{version} was compared with {self.against} on {rows:,} rows that neither had seen. {self.comparison.text}"
        )
        if self.is_on_clicks and self.is_worse:
            text += (
                " Those rows include clicks in served lists, which favour the version that served: a canary is fairer."
            )
        return text


class ArmQuality(BaseModel):
    arm: str | None  # None on a shelf with no test
    ranker: str  # a version, a plain list or `caller`
    quality: TopQuality | None = None  # None for `caller`, like the leads
    ndcg_lead: Difference | None = None  # over the lists with no rules
    value_lead: Difference | None = None
    warnings: list[str] = []


class ShelfQuality(BaseModel):
    name: str
    requests: int
    no_rules: TopQuality
    arms: list[ArmQuality]
