"""What a log holds, as far as it decides what can be learned from it."""

from dataclasses import dataclass

from marsrank.events import DAY_MS, REJECTED, time_resolution_ms
from marsrank.logs.rejections import CHOSEN
from marsrank.logs.sql import Database
from marsrank.ranker.routes import TIER_STARTS, TIERS

RESOLUTIONS_MS = {"days": DAY_MS, "hours": 3_600_000, "minutes": 60_000, "seconds": 1000, "milliseconds": 1}
# A row that is repeated enters a history once.
HISTORIES = f"(SELECT DISTINCT user_id, item_id, timestamp_ms, action FROM events WHERE {CHOSEN})"


@dataclass(frozen=True)
class Profile:
    users: int
    items: int
    items_with_category: int
    first_ms: int
    last_ms: int
    labels: dict[int | None, int]
    actions: dict[str, int]  # the most frequent
    users_by_tier: dict[str, int]
    history_events: int
    steps: int  # pairs of consecutive events of one user
    steps_apart: int  # those of them with time in between
    resolution: str
    with_value: int  # rows
    earned: float
    paid_back: float

    @classmethod
    def of(cls, db: Database) -> "Profile":
        users, items, first_ms, last_ms = db.execute(
            "SELECT count(DISTINCT user_id), count(DISTINCT item_id), min(timestamp_ms), max(timestamp_ms) FROM events"
        ).fetchall()[0]
        (with_category,) = db.execute("""SELECT count(*) FROM items SEMI JOIN events USING (item_id)
            WHERE json_exists(attributes, 'category')""").fetchall()[0]
        lengths = db.execute(f"""SELECT length, count(*), sum(moments) FROM (
            SELECT sum(events) AS length, count(*) AS moments
            FROM (SELECT user_id, count(*) AS events FROM {HISTORIES} GROUP BY user_id, timestamp_ms) GROUP BY user_id
            ) GROUP BY 1""").fetchall()
        active = sum(count for _, count, _ in lengths)
        tiers = dict.fromkeys(TIERS, 0) | {TIERS[0]: users - active}
        for length, count, _ in lengths:
            tiers[TIERS[sum(length >= start for start in TIER_STARTS) - 1]] += count
        history_events = sum(length * count for length, count, _ in lengths)
        actions = db.execute("SELECT action, count(*) FROM events GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10").fetchall()
        with_value, earned, paid_back = db.execute(f"""SELECT count(value), sum(value) FILTER ({CHOSEN}),
            sum(value) FILTER (label = {REJECTED}) FROM events""").fetchall()[0]
        return cls(
            users=users,
            items=items,
            items_with_category=with_category,
            first_ms=first_ms,
            last_ms=last_ms,
            labels=dict(db.execute("SELECT label, count(*) FROM events GROUP BY 1").fetchall()),
            actions=dict(actions),
            users_by_tier=tiers,
            history_events=history_events,
            steps=history_events - active,
            steps_apart=sum(moments for *_, moments in lengths) - active,
            resolution=_resolution(db, last_ms - first_ms),
            with_value=with_value,
            earned=earned or 0.0,
            paid_back=paid_back or 0.0,
        )

    def decay_verdict(self) -> str:
        if not self.steps_apart:
            return "cannot be learned: no user has events at two different times"
        apart = f"{self.steps_apart / self.steps:.0%} of a user's consecutive events differ in time"
        if self.resolution == "days":
            return f"can be learned over days, but not within a day: the times are whole days, and {apart}"
        return f"can be learned: the times have {self.resolution}, and {apart}"


def _resolution(db: Database, span_ms: int) -> str:
    times_of_day = db.execute(f"SELECT DISTINCT timestamp_ms % {DAY_MS} FROM events LIMIT 100000").fetchall()
    step_ms = time_resolution_ms([ms for (ms,) in times_of_day], span_ms)
    return next(name for name, unit_ms in RESOLUTIONS_MS.items() if step_ms % unit_ms == 0)
