"""Replays a log, and asks one or several versions about the same rows on the way."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from marsrank.evaluation.arms import ReplayedArm
from marsrank.evaluation.clicks import ClickRequests, ClickResults
from marsrank.evaluation.metrics import paired
from marsrank.evaluation.replay import Replay
from marsrank.evaluation.sample import Routing, Sample, later_events
from marsrank.evaluation.timeline import Timeline
from marsrank.evaluation.top import ArmLists, TopRequests, TopResults
from marsrank.evaluation.verdicts import CHOSEN_ROW, LABELLED_ROW, ROW, PairedResult, judge
from marsrank.ranker.catalog.catalog import Catalog
from marsrank.ranker.ranker import CoreRanker
from marsrank.ranker.routes import STORED_EVENTS
from marsrank.versions.bundle import read_card
from marsrank.versions.card import ModelCard
from marsrank.versions.loading import load_ranker
from marsrank.versions.quality import NDCG, Comparison, ComparisonRow, Quality

REQUESTS = 5000
NO_PAST = (
    "The log has no row from before the measured ones, so histories, the trend and the links start empty."
    " Include the older rows to measure the version as it would serve."
)


@dataclass(frozen=True)
class Measurement:
    start_ms: int
    cards: list[ModelCard]
    rankers: list[CoreRanker]
    routing: Routing
    top: TopResults
    clicks: ClickResults | None
    warnings: list[str]

    def quality(self) -> Quality:
        """Of the first version. Rows are grouped by its routes."""
        clicks = self.clicks.rows(self.cards[0].labelled) if self.clicks else []
        return judge(self.start_ms, self.top.rows(), clicks, self.warnings)

    def deciding(self) -> tuple[str, TopResults | ClickResults]:
        """The measure that versions are compared by, and its results."""
        if self.clicks and all(card.featuriser.reads_skips for card in self.cards):
            return "log loss", self.clicks
        return NDCG, self.top

    def comparison(self, subject: str | None = None) -> Comparison:
        """The first version against the second. `subject` stands for its name in the text."""
        measure, results = self.deciding()
        ours, theirs = results.gains(0), results.gains(1)
        version, against = (ranker.model.version for ranker in self.rankers)
        by_group = {
            group: PairedResult(
                rows=int(flags.sum()),
                users=len(np.unique(results.users[flags])),
                measure=measure,
                ours=abs(float(ours[flags].mean())),
                rival=against,
                theirs=abs(float(theirs[flags].mean())),
                lead=paired((ours - theirs)[flags], results.users[flags]),
                row_name=LABELLED_ROW if results is self.clicks else CHOSEN_ROW if self.clicks else ROW,
            )
            for group, flags in results.groups.items()
        }
        rows = [
            ComparisonRow(group=group, rows=one.rows, version=one.ours, against=one.theirs, lead=one.lead)
            for group, one in by_group.items()
        ]
        if not rows:
            return Comparison(measure=measure, status="too_little", text="No newer row was chosen.", rows=[])
        overall = by_group[rows[0].group]
        return Comparison(measure=measure, status=overall.status, text=overall.sentence(subject or version), rows=rows)


def measure(
    folders: Sequence[Path],
    timeline: Timeline,
    start_ms: int,
    requests: int = REQUESTS,
    arms: Sequence[ReplayedArm] = (),
    with_clicks: bool = True,
) -> Measurement:
    """Measures versions on a sample of the rows from `start_ms` on. Each answer knows only what came before its row."""
    cards, catalog = [read_card(folder) for folder in folders], Catalog()
    routing = Routing(cards[0].dense_from, max(card.config.get("stored_events", STORED_EVENTS) for card in cards))
    replay = Replay(timeline, catalog)
    replay.advance(start_ms)
    warnings = [] if catalog.trend.newest_ms else [NO_PAST]
    rankers = [load_ranker(folder, catalog) for folder in folders]

    shown = timeline.impressions
    clicks = ClickRequests(timeline, shown, rankers, start_ms, routing) if shown and with_clicks else None
    size = requests // 2 if clicks and clicks.due else requests
    sample = Sample.draw(timeline, timeline.events, later_events(timeline, start_ms), size, routing)
    loaded = dict(zip(folders, rankers, strict=True))
    loaded |= {folder: load_ranker(folder, catalog) for folder in {arm.folder for arm in arms} - set(loaded)}
    top = TopRequests(
        replay, rankers, sample, routing, [ArmLists(arm, loaded[arm.folder], len(sample)) for arm in arms]
    )
    for at_ms in sorted({*top.due, *(clicks.due if clicks else ())}):
        replay.advance(at_ms)
        top.ask(at_ms)
        if clicks:
            clicks.ask(at_ms)
    of_clicks = clicks.results() if clicks and clicks.due else None
    return Measurement(start_ms, cards, rankers, routing, top.results(), of_clicks, warnings)
