"""How well a version did on rows that it had not seen. Its card keeps this, and `evaluate --json` prints it."""

from typing import Literal

from pydantic import BaseModel

from marsrank.ranker.routes import Route

TOP = 10
NDCG = f"NDCG@{TOP}"
ALL, WARM = "all", "with a history"
Status = Literal["better", "level", "worse", "too_little"]


class Difference(BaseModel):
    """A mean of paired differences, with its 95% interval. Above zero is better, for log loss too."""

    mean: float
    margin: float | None  # None when the rows are too few to give one

    @property
    def clearly_below(self) -> bool:
        return self.margin is not None and self.mean + self.margin < 0

    @property
    def clearly_above(self) -> bool:
        return self.margin is not None and self.mean - self.margin > 0

    def __str__(self) -> str:
        return f"{self.mean:+.4f}" + ("" if self.margin is None else f" ± {self.margin:.4f}")


class TopQuality(BaseModel):
    ndcg: float
    hit_rate: float
    coverage: float  # the share of the catalogue that was in some list


class TopRow(BaseModel):
    """The ten best of the whole catalogue, for one group of requests."""

    group: str  # ALL, WARM, a history tier, "repeats", "first times", or a route
    requests: int
    users: int
    model: TopQuality
    lists: dict[str, TopQuality]  # trending, neighbours, and buy again if the log has repeats
    best_list: str
    lead: Difference  # in NDCG, over the best list


class ClickQuality(BaseModel):
    log_loss: float | None  # None, like the calibration error, if scores are no click probabilities
    auc: float | None
    calibration_error: float | None
    slate_ndcg: float | None  # over slates that have both labels


class ClickRow(BaseModel):
    """Labelled rows of one group."""

    group: str
    rows: int
    users: int
    model: ClickQuality
    click_rates: ClickQuality  # each item's live click rate
    lead: Difference | None  # in log loss, over the click rates


class Verdict(BaseModel):
    route: Route
    status: Status
    text: str


class Quality(BaseModel):
    from_ms: int
    top: list[TopRow]  # ALL comes first
    clicks: list[ClickRow]  # empty without labelled rows
    verdicts: list[Verdict]
    warnings: list[str]
    refusal: str | None  # why the version should not be promoted: it is clearly worse than the plain lists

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
