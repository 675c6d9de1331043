import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from itertools import product

import pytest

from marsrank.events import AHEAD, EARLIEST_MS, now_ms, parse_time_ms
from tests.logs.reading import HEADER, T_MS, T

HOUR_MS = 3_600_000
MIDNIGHT_MS = T_MS - 21 * HOUR_MS // 2


def log(*times):
    return HEADER + "".join(f'\nu,{at:06},"{time}"' for at, time in enumerate(times))


def random_time(rng):
    micros = rng.randrange(EARLIEST_MS - 10**11, T_MS) * 1000 + rng.choice([0, 500, rng.randrange(1000)])
    zone = rng.choice([UTC, timezone(timedelta(minutes=rng.randrange(-720, 840)))])
    moment = (datetime.fromtimestamp(0, UTC) + timedelta(microseconds=micros)).astimezone(zone)
    precision = rng.choice(["hours", "minutes", "seconds", "milliseconds", "microseconds"])
    return rng.choice(
        [
            *(str(micros // unit) for unit in (1000, 10**6)),
            *(repr(micros / unit) for unit in (1000, 10**6)),
            f"{micros / 1e6:e}",
            moment.isoformat("T", precision).replace("+00:00", rng.choice(["Z", "+00:00", "+0000", "+00"])),
            moment.replace(tzinfo=None).isoformat("T", precision),
            moment.isoformat(" "),
            moment.strftime(rng.choice(["%Y-%m-%d", "%Y%m%d", "%Y%m%dT%H%M%S%z", "%G-W%V-%u", "%Y-%m-%dT%H:%M:%S,%f"])),
            rng.choice(["nan", "inf", "-5", "epoch", "2023-02-29", "2024-03-15T24:00:00", "2024-03-15T10:61:00"]),
        ]
    )


def test_files_and_http_agree_on_times(read):
    rng = random.Random(0)
    times = [random_time(rng) for _ in range(5000)]
    result = read(log(*times), skip_bad_rows=True)
    found = dict(zip(result.column("item_id"), result.column("timestamp_ms"), strict=True))
    for at, time in enumerate(times):
        try:
            expected = parse_time_ms(time)
        except ValueError:
            expected = None
        assert found.get(f"{at:06}") == expected, time


def test_files_and_http_agree_on_each_day_with_each_clock_and_zone(read):
    days = ["2024-03-15", "2024/3/5", "2024-W11-5", "2024年3月15日", "Sept. 1st, 2024", "Fri 15-Mar-24", "2024/02/30"]
    clocks = ["T10", "T1030", "T103000,25", "T2500", " 9:05", " at 12:30:00.5", ":13:30:00.123456789", " 10:61"]
    zones = ["", "Z", " UTC", " pm", " a.m. +2", "-0530", " GMT-5", " EST"]
    times = [*map("".join, product(days, clocks, zones)), *(f"{day} UTC" for day in days)]
    result = read(log(*times), skip_bad_rows=True)
    in_file = {times[int(at)]: ms for at, ms in zip(*map(result.column, ("item_id", "timestamp_ms")), strict=True)}
    over_http = {}
    for time in times:
        with suppress(ValueError):
            over_http[time] = parse_time_ms(time)
    assert in_file == over_http
    assert in_file["Fri 15-Mar-24T103000,25-0530"] == T_MS + 11 * HOUR_MS // 2 + 250


def test_usual_spellings(read):
    spellings = {
        T_MS: [
            *("2024/03/15 10:30", "2024.3.15 10:30:00", "15.03.2024 10:30", "15/03/24 10:30", "15-Mar-2024 10:30"),
            *("March 15th, 2024 at 10:30 AM", "Fri, 15 Mar 2024 10:30:00 GMT", "Fri Mar 15 10:30:00 +0000 2024"),
            *("15/Mar/2024:12:30:00 +0200", "2024-03-15 10:30:00 UTC", "2024-03-15 05:30:00 GMT-5"),
            *("2024年3月15日 10:30", " 2024-03-15 10:30:00 ", f"{T:,}", f"{T},0", f" {T} "),
        ],
        T_MS + 12 * HOUR_MS: ["2024-03-15 10:30:00 PM", "15 March 2024, 10:30\u202fp.m."],
        T_MS + 2 * HOUR_MS: ["2024-03-15 12:30 pm"],
        MIDNIGHT_MS: ["2024-03-15", "15-Mar-24", "2024-03-15 12:00 AM"],
    }
    result = read(log(*(time for times in spellings.values() for time in times)))
    assert result.column("timestamp_ms") == [ms for ms, times in spellings.items() for _ in times]


def test_the_timezone_is_for_times_that_name_none(read):
    times = ["2024-03-15 11:30:00", "15 Mar 2024 11:30", "2024-03-15T10:30:00Z", "2024-03-15 10:30 UTC", T]
    result = read(log(*times, "2024-07-15 12:30:00", "2024-03-15 UTC"), timezone="Europe/Paris")
    assert result.column("timestamp_ms") == [T_MS] * 5 + [parse_time_ms("2024-07-15T10:30:00Z"), MIDNIGHT_MS]


@pytest.mark.parametrize(
    ("times", "options", "day"),
    [
        (["01/02/2024", "13/02/2024"], {}, "2024-02-01"),
        (["01/02/2024", "2/13/24"], {}, "2024-01-02"),
        (["02/02/2024"], {}, "2024-02-02"),
        (["01/02/2024"], {"date_order": "dmy"}, "2024-02-01"),
        (["01/02/2024"], {"date_order": "mdy"}, "2024-01-02"),
        (["01/02/2024", "13/02/2024"], {"where": "item_id = '000000'"}, "2024-02-01"),
        (["20240315"], {"time_format": "%Y%m%d"}, "2024-03-15"),
        (["24-03-15 02 +02"], {"time_format": "%y-%m-%d %H %z", "timezone": "Asia/Tokyo"}, "2024-03-15"),
    ],
)
def test_the_order_is_proven_or_given(read, times, options, day):
    assert read(log(*times), **options).column("timestamp_ms")[0] == parse_time_ms(day)


@pytest.mark.parametrize("times", [["01/02/2024"], ["01/02/2024", "13/02/2024", "02/13/2024"], ["24-03-15"]])
def test_the_order_is_never_guessed(read, times):
    message = read.error(log(T, *times), skip_bad_rows=True)
    assert f"line 3: timestamp '{times[0]}'" in message
    assert "--date-order" in message


def test_refused_times(read):
    causes = {
        now_ms() + 6 * 60_000: AHEAD,
        "1 Jan 2999": AHEAD,
        T_MS * 10**9: AHEAD,
        "20240315": "--time-format",
        "2024-03-15 10:30:00 EST": "is not a unix time",
        "2024-03-15 13:30 PM": "is not a unix time",
        "13/02/2024": "no date in the order mdy",
    }
    result = read(log(*causes, now_ms() + 4 * 60_000), skip_bad_rows=True, date_order="mdy")
    assert result.summary.kept == 1
    for row, cause in zip(result.summary.first_bad, causes.values(), strict=True):
        assert cause in str(row)


def test_wrong_time_options(read):
    assert "--timezone: 'Mars/Olympus'" in read.error(log(T), timezone="Mars/Olympus")
    assert read.error(log(T), time_format="%Q").startswith("--time-format")
    assert "does not fit --time-format" in read.error(log(T), time_format="%Y-%m-%d")
