"""A user's events, in columns."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from marsrank.arrays import Ints
from marsrank.events import Event


@dataclass(slots=True, eq=False)
class History:
    """Distinct events, oldest first."""

    times_ms: Ints
    items: list[str]
    actions: list[str]
    skipped: "History | None" = None  # the newest rows that were shown and not chosen; only a labelled model reads them

    @classmethod
    def of(cls, events: Iterable[Event]) -> "History":
        times_ms, items, actions = tuple(zip(*sorted(set(events)), strict=True)) or ((), (), ())
        return cls(np.array(times_ms, np.int64), list(items), list(actions))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, span: slice) -> "History":
        return History(self.times_ms[span], self.items[span], self.actions[span])

    def __add__(self, later: "History") -> "History":
        times_ms = np.concatenate((self.times_ms, later.times_ms))
        return History(times_ms, self.items + later.items, self.actions + later.actions)

    def before(self, at_ms: int) -> "History":
        """The events, and the skips, strictly before a time."""
        earlier = self[: int(self.times_ms.searchsorted(at_ms))]
        earlier.skipped = self.skipped and self.skipped.before(at_ms)
        return earlier

    def events(self) -> list[Event]:
        return list(zip(self.times_ms.tolist(), self.items, self.actions, strict=True))
