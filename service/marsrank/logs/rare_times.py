"""The other spellings of times. Only rows that `Times.usual_ms` could not read pay for them."""

from marsrank.logs.options import DateOrder
from marsrank.logs.sql import Database
from marsrank.logs.times import Times, unix_ms, utc_ms

PARTS = ["day", "hour", "minute", "second", "fraction", "half", "utc", "sign", "zone_hours", "zone_minutes", "year"]
SPELLING = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?(.*?)"
    r"(?:(?:t|:|,? +(?:at +)?)(\d\d?):([0-5]\d)(?::([0-5]\d)(?:[.,](\d+))?)? *(?:([ap])\.?m\.?)?"
    r" *(z|utc|gmt)? *(?:([+-])([01]?\d|2[0-3]):?([0-5]\d)?)?( \d{4})?)?$"
)
GROUPED_DIGITS = r"\d{1,3}([\pP\pZ]\d{3}){3,}"  # as a spreadsheet shows 1,710,498,600
# Every separator has become a space by now.
PLAIN_DAYS = ["%d %b %y", "%d %b %Y", "%d %B %y", "%d %B %Y", "%b %d %y", "%b %d %Y", "%B %d %y", "%B %d %Y"]
YEAR_FIRST_DAYS = ["%Y %m %d", "%Y %b %d", "%Y %B %d", "%G w%V %u"]


def split_times(db: Database, table: str) -> None:
    """Makes `split`: the rows with a `time_text`, and its `part`s. And `days`: each day's text, read every way."""
    text = r"lower(trim(regexp_replace(time_text, '[\s\pZ]+', ' ', 'g')))"
    # ISO 8601 may leave out the colons, and the minutes.
    text = rf"regexp_replace({text}, '(\d)t(\d\d)(\d\d)(\d\d)', '\1t\2:\3:\4')"
    text = rf"regexp_replace({text}, '(\d)t(\d\d)(\d\d)($|[z+-])', '\1t\2:\3\4')"
    text = rf"regexp_replace({text}, '(\d)t(\d\d)($|[z+-])', '\1t\2:00\3')"
    db.execute(rf"""
        CREATE TEMP TABLE split AS
        SELECT *, part.day || part.year AS day_text
        FROM (SELECT *, regexp_extract({text}, '{SPELLING}', {PARTS}) AS part FROM {table} WHERE time_text NOTNULL);

        CREATE TEMP TABLE days AS
        SELECT day_text,
            regexp_replace(day_text, '(\d)(st|nd|rd|th)\b', '\1') AS cardinal,
            trim(regexp_replace(cardinal, '[-/., 年月日]+', ' ', 'g')) AS words,
            CASE WHEN regexp_matches(words, '^\d{{8}}$') THEN try_strptime(words, '%Y%m%d')
                WHEN regexp_matches(words, '^\d{{4}} ') THEN try_strptime(words, {YEAR_FIRST_DAYS})
                ELSE try_strptime(replace(words, 'sept ', 'sep '), {PLAIN_DAYS}) END AS plain,
            coalesce(plain, try_strptime(words, ['%d %m %y', '%d %m %Y'])) AS dmy,
            coalesce(plain, try_strptime(words, ['%m %d %y', '%m %d %Y'])) AS mdy,
            if(regexp_full_match(words, '\d\d \d\d \d\d'), try_strptime(words, '%y %m %d'), NULL) AS ymd
        FROM (SELECT DISTINCT day_text FROM split)""")


def proven_order(db: Database) -> DateOrder | None:
    """The order that some days need and none contradicts."""
    # 24-03-15 proves nothing while every day could also start with its year.
    day_first, month_first, maybe_year_first = db.execute("""
        SELECT bool_or(mdy ISNULL), bool_or(dmy ISNULL), bool_and(coalesce(ymd <= now()::DATE + 1, false))
        FROM days WHERE plain ISNULL AND coalesce(dmy, mdy) NOTNULL""").fetchall()[0]
    if day_first == month_first or maybe_year_first:
        return None
    return "dmy" if day_first else "mdy"


def rare_ms(times: Times, order: DateOrder) -> str:
    """SQL over `split JOIN days`."""
    if times.time_format:
        return times.usual_ms("trim(time_text)")
    hour = f"""CASE WHEN part.half = '' THEN if({_whole("hour")} < 24, {_whole("hour")}, NULL)
        WHEN {_whole("hour")} <= 12 THEN {_whole("hour")} % 12 + if(part.half = 'p', 12, 0) END"""
    seconds = f"({hour}) * 3600 + {_whole('minute')} * 60 + {_whole('second')}"
    clock = f"({order} + to_microseconds(({seconds}) * 1000000 + rpad(part.fraction, 6, '0')::BIGINT))"
    offset = f"to_minutes(({_whole('zone_hours')} * 60 + {_whole('zone_minutes')}) * if(part.sign = '-', -1, 1))"
    grouped_digits = r"regexp_replace(time_text, '\D', '', 'g')"
    return rf"""CASE WHEN TRY_CAST(time_text AS DOUBLE) NOTNULL THEN {unix_ms("time_text")}
        WHEN regexp_full_match(trim(time_text), '{GROUPED_DIGITS}') THEN {unix_ms(grouped_digits)}
        WHEN regexp_full_match(trim(time_text), '\d{{9,}},\d+') THEN {unix_ms("replace(time_text, ',', '.')")}
        WHEN part.utc <> '' OR part.sign <> '' THEN {utc_ms(f"{clock} - {offset}")}
        ELSE {times.local_ms(clock)} END"""


def _whole(part: str) -> str:
    return f"('0' || part.{part})::BIGINT"
