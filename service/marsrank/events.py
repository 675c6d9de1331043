"""What an event is, and which ids and times are valid."""

import math
import time
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from marsrank.dates import parse_date

HOUR_MS = 3_600_000
DAY_MS = 86_400_000
EARLIEST_MS = 631_152_000_000  # 1990-01-01
LATEST_MS = 32_503_680_000_000  # 3000-01-01: above it a number is microseconds
MILLISECONDS_FROM = 100_000_000_000  # as seconds this is the year 5138, as milliseconds 1973
CLOCK_SLACK_MS = 5 * 60_000
MAX_ID_LENGTH = 256
# Callers post label 0 when they show an item and label 1 on the click, where a log has one row for both.
CLICK_FOLLOWS_WITHIN_MS = HOUR_MS

# The label of a rejection. An event with a negative action is one too, unless it has label 1.
REJECTED = -1
NEGATIVE_ACTIONS = "dislike,not_interested,hide,return,refund"

UNKNOWN_PLACE = 255  # places in a list count from 0, and all from 254 on are one

TOO_EARLY = "is before 1990; give unix seconds, unix milliseconds or ISO 8601"
TOO_LARGE = "is too large for unix seconds or milliseconds (microseconds?)"
AHEAD = "is more than five minutes ahead of the clock"

# (timestamp_ms, item_id, action). The tuple is the event's identity and its order within a user; no action is "".
Event = tuple[int, str, str]


def action_names(listed: str | Iterable[str]) -> frozenset[str]:
    """Actions, or a text of them with commas between, in the form in which `action_name` matches them."""
    return frozenset(map(action_name, listed.split(",") if isinstance(listed, str) else listed)) - {""}


def action_name(action: str) -> str:
    """Its letter case and the spaces around it do not count."""
    return action.strip().lower()


def place_text(position: int | None) -> str:
    """A row that was shown and not chosen has this where an event has its action."""
    return "" if position is None else str(min(position, UNKNOWN_PLACE - 1))


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def parse_time_ms(value: float | str) -> int:
    """Unix seconds, unix milliseconds or a date (UTC when it names no zone). Raises ValueError with the cause."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            value = parse_date(str(value)).timestamp()
    milliseconds = value * 1000 if value < MILLISECONDS_FROM else value
    if milliseconds > LATEST_MS:
        raise ValueError(TOO_LARGE)
    if not milliseconds >= EARLIEST_MS:
        raise ValueError(TOO_EARLY)
    return round(milliseconds)


def time_resolution_ms(times_of_day_ms: Collection[int], span_ms: int) -> int:
    """The step of a log's times, from 1 ms up to a day.

    `times_of_day_ms` are the distinct values of `timestamp_ms % DAY_MS`; any 100,000 of them will do. `span_ms` is the
    time from the first event to the last.
    """
    first = min(times_of_day_ms)
    step_ms = math.gcd(DAY_MS, *(one - first for one in times_of_day_ms))
    # Summer time moves a local midnight by an hour, or in some places by half an hour.
    is_daily = step_ms >= HOUR_MS // 2 and all(
        (one - other + HOUR_MS) % DAY_MS <= 2 * HOUR_MS for one in times_of_day_ms for other in times_of_day_ms
    )
    return DAY_MS if is_daily and span_ms >= DAY_MS - HOUR_MS else step_ms


def format_time(timestamp_ms: int) -> str:
    return datetime.fromtimestamp(timestamp_ms / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
