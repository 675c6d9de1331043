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
    # The newest rows that were shown and not chosen, each with its place for an action.
    skipped: "History | None" = None
    # Only lists read these: what is remembered of older events, and the user's last rejection of each item.
    earlier: "History | None" = None
    rejected: "History | None" = None
    split_key: bytes | None = None  # what puts the user in the arms of tests, if not their own id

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
        """All that happened strictly before a time."""
        part = self[: int(self.times_ms.searchsorted(at_ms))]
        others = self.skipped, self.earlier, self.rejected
        part.skipped, part.earlier, part.rejected = (other and other.before(at_ms) for other in others)
        part.split_key = self.split_key
        return part

    def joined(self, other: "History", after_ms: int, most_events: int) -> "History":
        """All that either has after a time, as one history of up to so many events."""

        def later(*parts: History | None) -> History:
            return History.of(row for part in parts if part for row in part.events() if row[0] > after_ms)

        whole = later(self.whole(), other.whole())
        history = whole[-most_events:]
        history.earlier, history.rejected = whole[:-most_events], later(self.rejected, other.rejected)
        skips = {row[:2]: row for row in later(self.skipped, other.skipped).events()}
        history.skipped = History.of(skips.values())[-most_events:] or None
        history.split_key = self.split_key or other.split_key
        return history

    def whole(self) -> "History":
        """With the earlier events."""
        return self.earlier + self if self.earlier else self

    def rejected_items(self) -> list[str]:
        """Those that the user has not chosen again since."""
        if not self.rejected:
            return []
        whole = self.whole()
        chosen_ms = dict(zip(whole.items, whole.times_ms.tolist(), strict=True))
        return [item for time_ms, item, _ in self.rejected.events() if time_ms >= chosen_ms.get(item, 0)]

    def events(self) -> list[Event]:
        return list(zip(self.times_ms.tolist(), self.items, self.actions, strict=True))
