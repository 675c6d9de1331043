"""What an event is, and which ids and times are valid."""

import time
from datetime import UTC, datetime

DAY_MS = 86_400_000
EARLIEST_MS = 631_152_000_000  # 1990-01-01
LATEST_MS = 32_503_680_000_000  # 3000-01-01: above it a number is microseconds
MILLISECONDS_FROM = 100_000_000_000  # as seconds this is the year 5138, as milliseconds 1973
CLOCK_SLACK_MS = 5 * 60_000
MAX_ID_LENGTH = 256

TOO_EARLY = "is before 1990; give unix seconds, unix milliseconds or ISO 8601"
TOO_LARGE = "is too large for unix seconds or milliseconds (microseconds?)"
AHEAD = "is more than five minutes ahead of the clock"

# (timestamp_ms, item_id, action). The tuple is the event's identity and its order within a user; no action is "".
Event = tuple[int, str, str]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def parse_time_ms(value: float | str) -> int:
    """Unix seconds, unix milliseconds or ISO 8601 (UTC when it names no zone). Raises ValueError with the cause."""
    if isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            value = _iso_seconds(str(value))
    milliseconds = value * 1000 if value < MILLISECONDS_FROM else value
    if milliseconds > LATEST_MS:
        raise ValueError(TOO_LARGE)
    if not milliseconds >= EARLIEST_MS:
        raise ValueError(TOO_EARLY)
    return round(milliseconds)


def _iso_seconds(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("is not unix seconds, unix milliseconds or ISO 8601") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def format_time(timestamp_ms: int) -> str:
    return datetime.fromtimestamp(timestamp_ms / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
