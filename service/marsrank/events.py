"""What an event is, and which ids and times are valid."""

import math
import re
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

HOUR_MS = 3_600_000
DAY_MS = 86_400_000
EARLIEST_MS = 631_152_000_000  # 1990-01-01
LATEST_MS = 32_503_680_000_000  # 3000-01-01: above it a number is microseconds
MILLISECONDS_FROM = 100_000_000_000  # as seconds this is the year 5138, as milliseconds 1973
CLOCK_SLACK_MS = 5 * 60_000
MAX_ID_LENGTH = 256
# Callers post label 0 when they show an item and label 1 on the click, where a log has one row for both.
CLICK_FOLLOWS_WITHIN_MS = HOUR_MS

TOO_EARLY = "is before 1990; give unix seconds, unix milliseconds or ISO 8601"
TOO_LARGE = "is too large for unix seconds or milliseconds (microseconds?)"
AHEAD = "is more than five minutes ahead of the clock"

# Days that can be read in one way only, as strptime formats in which a space stands for any separator.
# %y comes first, since %Y could read 24 as the year 24.
NAMED_DAYS = [
    day.format(month, year) for day in ("%d {} {}", "{} %d {}") for month in ("%b", "%B") for year in ("%y", "%Y")
]
YEAR_FIRST_DAYS = ["%Y %m %d", "%Y%m%d", "%Y %b %d", "%Y %B %d", "%G w%V %u"]
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<day>.+?)"
    r"(?:[t: ](?P<hour>[0-9][0-9]?)(?P<rest>:[0-9:.,]+) ?(?:(?P<half>[ap])\.?m\.?)?)? ?(?:z|utc|gmt)?"
    r"(?(hour) ?(?:(?P<sign>[+-])(?P<zone_hours>[0-9][0-9]?):?(?P<zone_minutes>[0-9][0-9])?)?(?P<year> [0-9]{4})?)"
)
_BETWEEN_WORDS = re.compile(r"(?:(?<=[0-9])(?:st|nd|rd|th)\b|\bat\b|(?<=sep)t\b|[-/., 年月日])+")
_YEAR_LAST = re.compile(r"\s*\d\d?[./-]\d\d?[./-]\d")

# (timestamp_ms, item_id, action). The tuple is the event's identity and its order within a user; no action is "".
Event = tuple[int, str, str]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def parse_time_ms(value: float | str) -> int:
    """Unix seconds, unix milliseconds or a date (UTC when it names no zone). Raises ValueError with the cause."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            value = _date_seconds(str(value))
    milliseconds = value * 1000 if value < MILLISECONDS_FROM else value
    if milliseconds > LATEST_MS:
        raise ValueError(TOO_LARGE)
    if not milliseconds >= EARLIEST_MS:
        raise ValueError(TOO_EARLY)
    return round(milliseconds)


def _date_seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = _other_date(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _other_date(text: str) -> datetime:
    if _YEAR_LAST.match(text):
        # A file settles the order from all its dates. One value cannot, and would be read well on some days only.
        raise ValueError("may have its day or its month first; put the year first, as in 2024-03-15T10:30:00Z")
    if (part := _DATE.fullmatch(" ".join(text.lower().split()))) and not (part["half"] and int(part["hour"]) > 12):
        hour = int(part["hour"] or 0)
        if part["half"]:
            hour = hour % 12 + 12 * (part["half"] == "p")
        zone = f"{part['sign']}{part['zone_hours']:0>2}:{part['zone_minutes'] or '00'}" if part["sign"] else ""
        words = _BETWEEN_WORDS.sub(" ", part["day"] + (part["year"] or "")).strip()
        for day_format in YEAR_FIRST_DAYS if words[:4].isdigit() else NAMED_DAYS:
            with suppress(ValueError):
                day = datetime.strptime(words, day_format).date()
                return datetime.fromisoformat(f"{day}T{hour:02}{part['rest'] or ':00'}{zone}")
    raise ValueError("is not unix seconds, unix milliseconds or ISO 8601")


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
