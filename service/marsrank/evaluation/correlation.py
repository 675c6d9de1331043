"""Semantic-temporal correlation (TIN, arXiv 2308.08487): the data's own, and what a network has learned.

A grid has a row for each of a few categories and a column for each position, counted back from the candidate.
It is drawn for candidates of one category, that of its first row.
"""

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np
from pydantic import BaseModel

from marsrank.arrays import Flags, Floats, Ints
from marsrank.evaluation.sample import later_events
from marsrank.evaluation.timeline import Timeline
from marsrank.ranker.spelling import CATEGORY, by_feature_name, value_parts

CATEGORIES, POSITIONS = 5, 10
MOST_EVENTS, MOST_FOR_A_NETWORK = 50_000, 4000
LEAST_CELLS = 3

# Takes events of the timeline, whose histories are the events strictly before them, and a candidate item for each.
# Gives exp(z) · ‖r‖ of each past event, newest first: [events, POSITIONS]. Places with no event are never read.
Learned = Callable[[Ints, Ints], Floats]


class HeatMap(BaseModel):
    name: str
    categories: list[str]
    grid: list[list[float | None]]  # None where no history has that category at that position
    pearson: float | None = None  # with the data's own, over the cells that both have


def heat_maps(timeline: Timeline, start_ms: int, networks: Mapping[str, Learned]) -> list[HeatMap]:
    """The data's own comes first. There are none unless users chose at least two categories from `start_ms` on."""
    table, random = timeline.events, np.random.default_rng(0)
    later = later_events(timeline, start_ms)
    events = random.choice(later, min(len(later), MOST_EVENTS), replace=False)
    events = events[table.counts_before(table.user[events], table.time_ms[events]) > 0]
    past = table.newest_before(table.user[events], table.time_ms[events], POSITIONS)
    past = np.pad(past, ((0, 0), (0, POSITIONS - past.shape[1])), constant_values=-1)
    is_real = past >= 0

    # Column 0 is the chosen item, and the others are its history.
    items = np.column_stack([table.item[events], table.item[np.maximum(past, 0)]])
    codes, places = np.unique(timeline.attributes_of_item[items], return_inverse=True)
    records = (by_feature_name(timeline.item_attributes[code]) for code in codes.tolist())
    categories = [value_parts(CATEGORY, record.get(CATEGORY, "")) for record in records]
    names = _dividing([categories[place] for place in places[:, 0].tolist() if categories[place]])
    if len(names) < 2:
        return []
    member = np.array([[name in own for name in names] for own in categories])[places]  # [events, 1 + POSITIONS, names]
    chosen, has = member[:, 0, 0], member[:, 1:].transpose(0, 2, 1) & is_real[:, None]

    own = mutual_information(has, chosen)
    maps = [HeatMap(name="the data", categories=names, grid=_with_gaps(own))]
    some = slice(MOST_FOR_A_NETWORK)
    candidates = random.choice(items[chosen, 0], len(events[some]))
    for name, learned in networks.items():
        values, grid = learned(events[some], candidates), np.full(own.shape, np.nan)
        for category, position in np.argwhere(has[some].any(axis=0)):
            grid[category, position] = np.median(values[has[some][:, category, position], position])
        maps.append(HeatMap(name=name, categories=names, grid=_with_gaps(grid), pearson=pearson(own, grid)))
    return maps


def _dividing(choices: list[list[str]]) -> list[str]:
    """The categories that divide the choices most evenly. One that all have, such as a tree's root, tells nothing."""
    counts = Counter(name for names in choices for name in names)
    smaller_side = Counter({name: min(count, len(choices) - count) for name, count in counts.most_common()})
    return [name for name, count in smaller_side.most_common(CATEGORIES) if count]


def mutual_information(has: Flags, label: Flags) -> Floats:
    """Between the label and each cell, in nats: [events, ...], [events] -> [...]. NaN for a cell that is never true."""
    information = np.zeros(has.shape[1:])
    for cell in (has, ~has):
        for outcome in (label, ~label):
            joint, independent = cell[outcome].sum(axis=0) / len(label), cell.mean(axis=0) * outcome.mean()
            information += joint * np.log(np.maximum(joint, 1e-12) / np.maximum(independent, 1e-12))
    return np.where(has.any(axis=0), np.maximum(information, 0), np.nan)


def pearson(first: Floats, second: Floats) -> float | None:
    both = np.isfinite(first) & np.isfinite(second)
    if both.sum() < LEAST_CELLS or not np.ptp(first[both]) or not np.ptp(second[both]):
        return None
    return float(np.corrcoef(first[both], second[both])[0, 1])


def _with_gaps(grid: Floats) -> list[list[float | None]]:
    return [[value if np.isfinite(value) else None for value in row] for row in grid.tolist()]
