"""The one spelling of an attribute's name and value, whichever way they came in."""

import math
import re
from collections.abc import Mapping
from typing import Any

from marsrank.dates import parse_date
from marsrank.prices import price_or_none

CATEGORY = "category"
TITLE = "title"
CATEGORY_SEPARATOR = "|"
_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_BOOLEAN_NUMBERS = {"true": 1.0, "false": 0.0}
_WHOLE_FLOAT = re.compile(r"(0|-?[1-9][0-9]*)\.0")
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# How a date begins. Every attribute's text is tested, and to try all the formats on each would be slow.
_DATE = re.compile(
    rf"\d{{4}}(?:[-/.年]\d\d?[-/.月]\d|\d{{4}}t\d)|(?:[a-z]{{3,9}},? )?(?:\d\d?[- ]{_MONTH}|{_MONTH}[a-z]*\.? \d)",
    re.IGNORECASE,
)


def feature_name(name: str) -> str:
    """The one spelling of a name: its case and the spaces around it do not count."""
    return name.strip().lower()


def value_text(value: object) -> str:
    """The one spelling of a value, whether it came from a file, over HTTP or from Python.

    Programs write 5 as `5.0` and true as `True` or `TRUE`, so those are one value. Any other text is left alone: `007`
    is not `7`, and `1.10` is not `1.1`.
    """
    if isinstance(value, (list, tuple)):
        return CATEGORY_SEPARATOR.join([value_text(part) for part in value if part is not None])
    text = str(value)
    if text.endswith(".0") and _WHOLE_FLOAT.fullmatch(text):
        return text[:-2]
    return _BOOLEANS.get(text, text)


def number_or_none(value: Any) -> float | None:
    """A value as a finite number. True is 1 and false is 0, in any spelling, and a price is its amount."""
    if isinstance(value, str) and value[:1].isalpha():
        return price_or_none(value) if value[-1] in "0123456789 " else _BOOLEAN_NUMBERS.get(_BOOLEANS.get(value, value))
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return price_or_none(value) if isinstance(value, str) else None
    return number if math.isfinite(number) else None


def date_ms_or_none(value: object) -> float | None:
    """A text that is a date, in unix milliseconds. It is in UTC if it names no zone."""
    if not isinstance(value, str) or len(value) > 64 or not _DATE.match(value):
        return None
    try:
        return round(parse_date(value).timestamp() * 1000)
    except (ValueError, OverflowError):
        return None


def by_feature_name(record: Mapping[str, Any]) -> dict[str, Any]:
    """A record under the one spelling of its names. If it has a name twice, the later value that is not None wins."""
    named: dict[str, Any] = {}
    for name, value in record.items():
        if value is not None or feature_name(name) not in named:
            named[feature_name(name)] = value
    return named


def split_categories(text: str) -> list[str]:
    return sorted({part.strip() for part in text.split(CATEGORY_SEPARATOR)} - {""})


def value_parts(name: str, value: object) -> list[str]:
    """The spelled values that one value holds. A list holds several, and so does a category such as `a|b`."""
    if name == CATEGORY:
        return list(dict.fromkeys(map(value_text, split_categories(value_text(value)))))
    if isinstance(value, (list, tuple)):
        return list(dict.fromkeys(value_text(part) for part in value if part is not None))
    return [value_text(value)]


def words_in_a_pair(character: str) -> int:
    """0 for a character that is in no word, 1 for a letter, and 2 for one that is a word by itself."""
    return len(_WORD.findall(character * 2))


def words(value: object) -> list[str]:
    """The distinct words of a text, in order and without case."""
    return list(dict.fromkeys(_WORD.findall(value_text(value).casefold())))
