"""Measures saved versions on the rows of a log that are newer than their training."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from marsrank.errors import MarsrankError
from marsrank.evaluation.arms import ReplayedArm
from marsrank.evaluation.measuring import measure
from marsrank.evaluation.timeline import Timeline, load_timeline
from marsrank.events import format_time
from marsrank.logs.options import ReadOptions
from marsrank.logs.reader import open_log
from marsrank.versions.bundle import read_card
from marsrank.versions.card import ModelCard
from marsrank.versions.quality import Comparison, Quality, ShelfQuality


class Evaluation(BaseModel):
    """What `marsrank evaluate --json` prints."""

    version: str
    against: str | None
    worse: bool  # clearly worse than `against`, or with no `against`, than the plain lists
    comparison: Comparison | None
    quality: Quality
    shelf: ShelfQuality | None


def evaluate_saved(
    folders: Sequence[Path],
    events: Path,
    items: Path | None,
    options: ReadOptions,
    say: Callable[[str], None],
    arms: Sequence[ReplayedArm] = (),
) -> Evaluation:
    """Measures a version, against a second one if there is one, and beside the arms of a shelf."""
    used = list(dict.fromkeys([*folders, *(arm.folder for arm in arms)]))
    cards = [read_card(folder) for folder in used]
    timeline = read_for(cards, events, items, options, say)
    until_ms, newest = max((card.trained_until_ms, folder.name) for card, folder in zip(cards, used, strict=True))
    measured = measure(folders, timeline, until_ms + 1, arms=arms) if timeline.newest_ms > until_ms else None
    if not measured or not (measured.top.groups or measured.clicks):
        raise MarsrankError(
            f"{newest} was trained up to {format_time(until_ms)}, and the log has no later row to measure it on"
        )
    if arms and not measured.top.groups:
        raise MarsrankError(f"no row after {format_time(until_ms)} was chosen, so the shelf cannot be measured")
    quality, comparison = measured.quality(), measured.comparison() if folders[1:] else None
    return Evaluation(
        version=folders[0].name,
        against=folders[1].name if comparison else None,
        worse=comparison.status == "worse" if comparison else quality.refusal is not None,
        comparison=comparison,
        quality=quality,
        shelf=measured.top.shelf(),
    )


def read_for(
    cards: Sequence[ModelCard], events: Path, items: Path | None, options: ReadOptions, say: Callable[[str], None]
) -> Timeline:
    """Reads a log with the features that the versions declare, and by default with the first one's positive actions."""
    declared = [card.config.get("features", {}) for card in reversed(cards)]
    kinds = {name: kind for groups in declared for group in groups.values() for name, kind in group.items()}
    of_items = {name for groups in declared for name in groups.get("item", {})}
    actions = options.positive_actions or tuple(cards[0].config.get("positive_actions", ()))
    with open_log(events, items, replace(options, positive_actions=actions), kinds) as log:
        say(str(log.summary))
        if cause := log.summary.value_passed_over:
            say(f"The column `value` is not read as what events earned: {cause}")
        return load_timeline(log.db, kinds, of_items, actions)
