"""What a date may look like, in a request and in a file.

`parse_date` applies these patterns and formats to one text, and `logs/times.py` hands them to DuckDB for a column. So
they use only what Python's `re` and DuckDB's RE2 share.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_SECOND = r"[0-5]?\d(?:[.,]\d+)?"
_CLOCK = rf"[t: ]\d\d?:\d\d(?::{_SECOND})?|t(?:[01]\d|2[0-3])(?:[0-5]\d(?:{_SECOND})?)?"
_OFFSET = r"(?P<sign>[+-])(?P<zone_hours>[01]?\d|2[0-3]):?(?P<zone_minutes>[0-5]\d)?"
# Cuts a text in lower case, with single spaces, into a day, a clock and a zone. `clock` starts with its separator.
# An offset needs a clock before it, or the end of 2024-03-15 would be one. Unix's `date` puts the year last.
PARTS = re.compile(
    rf"^(?:{_WEEKDAY})?(?P<day>.*?)(?:(?P<clock>{_CLOCK}) ?(?:(?P<half>[ap])\.?m\.?)?"
    rf" ?(?P<utc>z|utc|gmt)? ?(?:{_OFFSET})?(?P<year> \d{{4}})?| ?(?P<utc_day>z|utc|gmt))?$",
    re.ASCII,
)
# Patterns and their replacements, which leave a day's words with one space between them: "sept. 1st" is "sep 1".
TO_WORDS = [(r"(\d)(?:st|nd|rd|th)\b|\bat\b|(sep)t\b", r"\1\2"), ("[-/., 年月日]+", " ")]

# strptime formats, of which the first that fits is taken. %y comes before %Y, which could read 24 as the year 24.
YEAR_FIRST = r"^\d{4}"
YEAR_FIRST_DAYS = ["%Y %m %d", "%Y%m%d", "%Y %b %d", "%Y %B %d", "%G w%V %u"]
NAMED_DAYS = [
    day.format(month, year) for day in ("%d {} {}", "{} %d {}") for month in ("%b", "%B") for year in ("%y", "%Y")
]
# These can be read in two ways, so they need an order: a whole file may prove one, and a single value cannot.
YEAR_LAST = r"^\D*(\d\d?[-/. ]+\d\d?[-/. ]+\d\d(\d\d)?)\b"
ORDERED_DAYS = {"dmy": ["%d %m %y", "%d %m %Y"], "mdy": ["%m %d %y", "%m %d %Y"]}
CLOCKS = [
    *("%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p", "%H:%M:%S.%f", "%I:%M:%S.%f%p"),
    *("%H", "%H%M", "%H%M%S", "%H%M%S.%f"),
]


def parse_date(text: str) -> datetime:
    """In UTC if the text names no zone. Raises ValueError with the cause."""
    try:
        moment = datetime.fromisoformat(text)  # the usual spelling, and by far the quickest to read
    except ValueError:
        moment = _other_date(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _other_date(text: str) -> datetime:
    if found := PARTS.match(" ".join(text.lower().split())):
        part = found.groupdict("")
        words = part["day"] + part["year"]
        for pattern, replacement in TO_WORDS:
            words = re.sub(pattern, replacement, words, flags=re.ASCII)
        day = _first_fit(words.strip(), YEAR_FIRST_DAYS if re.match(YEAR_FIRST, part["day"]) else NAMED_DAYS)
        digits = re.sub(r"[.,](\d{1,6})\d*", r".\1", part["clock"][1:]) or "0:00"  # %f takes six digits at most
        if day and (clock := _first_fit(digits + (part["half"] and part["half"] + "m"), CLOCKS)):
            offset = timedelta(hours=int(part["zone_hours"] or 0), minutes=int(part["zone_minutes"] or 0))
            return datetime.combine(day, clock.time(), timezone(-offset if part["sign"] == "-" else offset))
    if re.match(YEAR_LAST, text):
        raise ValueError("may have its day or its month first; put the year first, as in 2024-03-15T10:30:00Z")
    raise ValueError("is not unix seconds, unix milliseconds or ISO 8601")


def _first_fit(text: str, formats: Sequence[str]) -> datetime | None:
    for one in formats:
        with suppress(ValueError):
            return datetime.strptime(text, one)
    return None
