"""Kernels for the signals of a user. Histories are newest first and padded with 0, and `raw` starts as zeros."""

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.kernels import inner_kernel, kernel
from marsrank.ranker.model.signal_table import SIGNALS, USER_FAMILIES, columns
from marsrank.ranker.routes import STORED_EVENTS

IDLE, MEAN_AGE, SPAN, LENGTH, MOMENTS = columns("idle", "mean_age", "span", "length", "moments")
REPEAT_SHARE, CHOICES, SKIPS, SKIPS_IN_A_ROW = columns("repeat_share", "choices_1m", "skips_1m", "skips_in_a_row")
SKIPPED_LATELY, HOUR_SINE, HOUR_COSINE = columns("skipped_lately", "hour_sine", "hour_cosine")
RAW_WIDTH = sum(signal.family in USER_FAMILIES for signal in SIGNALS.values())

CLICK_HALF_LIVES_MS = (60e3, 600e3, 3600e3, 8 * 3600e3, 2.0 * DAY_MS, 14.0 * DAY_MS, np.inf)
CLICK_RATES = len(CLICK_HALF_LIVES_MS)


@kernel
def _age_ms(t_now_ms: int, time_ms: int, resolution_ms: int) -> int:
    """Whole steps of the log's resolution, and at least one: training only sees events strictly before a choice."""
    return max((t_now_ms - time_ms) // resolution_ms, 1) * resolution_ms


@kernel
def read_ages(
    t_now_ms: Ints,
    event_rows: Ints,
    times_ms: Ints,
    model_events: int,
    resolution_ms: int,
    typical_age_days: float,
    raw: Floats,
) -> Floats:
    """Gives the events' ages in days, and writes the signals that sum them up."""
    ages_days = np.ones(event_rows.shape, np.float32)
    for user in range(len(event_rows)):
        count = moments = 0
        log_age = total = 0.0
        while count < event_rows.shape[1] and event_rows[user, count]:
            if not count or times_ms[user, count] != times_ms[user, count - 1]:
                moments += 1
                ages_days[user, count] = _age_ms(t_now_ms[user], times_ms[user, count], resolution_ms) / DAY_MS
                if count < model_events:
                    log_age = np.log(ages_days[user, count] / np.float32(typical_age_days))
            else:
                ages_days[user, count] = ages_days[user, count - 1]
            if not count:
                raw[user, IDLE] = log_age
            total += log_age * (count < model_events)
            count += 1
        raw[user, MEAN_AGE], raw[user, SPAN] = total / max(min(count, model_events), 1), log_age
        raw[user, LENGTH], raw[user, MOMENTS] = np.log1p(count), np.log1p(moments)
    return ages_days


@inner_kernel
def share_of_repeats(event_rows: Ints, raw: Floats) -> None:
    for user, rows in enumerate(event_rows):
        count = repeats = 0
        while count < len(rows) and rows[count]:
            same = 0
            for newer in range(count):
                same += rows[newer] == rows[count]
            repeats += same > 0
            count += 1
        raw[user, REPEAT_SHARE] = repeats / max(count, 1)


@inner_kernel
def count_clicks(t_now_ms: Ints, times_ms: Ints, skip_times_ms: Ints, resolution_ms: int, raw: Floats) -> None:
    for user in range(len(times_ms)):
        own = raw[user]
        # Once either list is full, both are counted from its oldest entry on, so that their ratio stays a click rate.
        from_ms = 1
        for times in (times_ms[user], skip_times_ms[user]):
            if len(times) >= STORED_EVENTS:
                from_ms = max(from_ms, times[STORED_EVENTS - 1])
        for first, times in ((CHOICES, times_ms[user]), (SKIPS, skip_times_ms[user])):
            for time_ms in times:
                if time_ms < from_ms:
                    break
                age_ms = _age_ms(t_now_ms[user], time_ms, resolution_ms)
                for rate in range(CLICK_RATES):
                    if age_ms < 16 * CLICK_HALF_LIVES_MS[rate]:
                        own[first + rate] += np.exp2(np.float32(-age_ms / CLICK_HALF_LIVES_MS[rate]))
                own[SKIPS_IN_A_ROW] += first == SKIPS and time_ms > times_ms[user, 0]
            for column in range(first, first + CLICK_RATES):
                own[column] = np.log1p(2 * own[column])
        own[SKIPS_IN_A_ROW] = np.log1p(2 * own[SKIPS_IN_A_ROW])
        # A log of whole days has no hours, so serving must see none either.
        angle = t_now_ms[user] // resolution_ms * resolution_ms % DAY_MS * (2 * np.pi / DAY_MS)
        own[HOUR_SINE], own[HOUR_COSINE] = np.sin(angle), np.cos(angle)
        if skip_times_ms[user, 0]:
            own[SKIPPED_LATELY] = np.log1p(DAY_MS / _age_ms(t_now_ms[user], skip_times_ms[user, 0], resolution_ms))


@kernel
def scaled(raw: Floats, raw_columns: Ints, scales: Floats) -> Floats:
    """The signals that a version lists."""
    signals = np.empty((len(raw), len(scales)), np.float32)
    for user in range(len(raw)):
        for column, scale in enumerate(scales):
            signals[user, column] = raw[user, raw_columns[column]] * scale
    return signals
