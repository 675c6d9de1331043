"""What a version knows of its log, and the inputs that it makes of a history. Training and serving both use this."""

from functools import cached_property

import numpy as np
from pydantic import BaseModel

from marsrank.arrays import Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.kernels import kernel
from marsrank.ranker.model.features import Encoded, FeatureGroup
from marsrank.ranker.model.model import Inputs
from marsrank.ranker.routes import STORED_EVENTS

# What is known of a user beside their items. The first few describe the events that a network reads.
IDLE, MEAN_AGE, SPAN, LENGTH, MOMENTS, REPEAT_SHARE = range(6)
HISTORY_SIGNALS = 6
# A model of clicks also gets decayed counts of the user's choices and skips, and the skips since the last choice.
CLICK_HALF_LIVES_MS = (60e3, 600e3, 3600e3, 8 * 3600e3, 2.0 * DAY_MS, 14.0 * DAY_MS, np.inf)
CLICK_RATES = len(CLICK_HALF_LIVES_MS)
CHOICES = HISTORY_SIGNALS
SKIPS = CHOICES + CLICK_RATES
SKIPS_IN_A_ROW, SKIP_AGE = SKIPS + CLICK_RATES, SKIPS + CLICK_RATES + 1
HOUR_SINE, HOUR_COSINE = SKIP_AGE + 1, SKIP_AGE + 2  # of the time of day in UTC
CLICK_USER_SIGNALS = HOUR_COSINE + 1


class Featuriser(BaseModel):
    """The fields with defaults are not in cards of format 1."""

    model_events: int  # the newest events, which a network reads and whose links count
    resolution_ms: int
    traffic: list[float]  # the log's usual decayed totals; 0 for rates too fast for its resolution
    actions: list[str]
    item: FeatureGroup
    user: FeatureGroup
    context: FeatureGroup
    least_traffic: list[float] = []  # the lowest totals that training saw
    typical_age_days: float = 1.0
    read_events: int = STORED_EVENTS  # the events that are searched for repeats and counted as choices
    repeats: bool = False
    reads_skips: bool = False
    new_item_events: float = 1.0  # an item with no events is taken to have had this many
    action_worth: list[float] = [0.0]  # by action index: how often the user went on to choose the same item

    @cached_property
    def action_index(self) -> dict[str, int]:
        return {action: index for index, action in enumerate(self.actions, start=1)}

    @property
    def user_signals(self) -> int:
        return CLICK_USER_SIGNALS if self.reads_skips else HISTORY_SIGNALS

    def read_history(
        self, t_now_ms: Ints, event_rows: Ints, times_ms: Ints, skip_times_ms: Ints
    ) -> tuple[Floats, Floats]:
        """The events' ages in days [B, L], and the users' signals. Arrays are newest first and padded with 0."""
        signals = np.zeros((len(event_rows), self.user_signals), np.float32)
        ages_days = _read_history(
            t_now_ms, event_rows, times_ms, self.model_events, self.resolution_ms, self.typical_age_days, signals
        )
        if self.repeats:
            _share_of_repeats(event_rows, signals)
        if self.reads_skips:
            _count_clicks(t_now_ms, times_ms, skip_times_ms, self.resolution_ms, signals)
        return ages_days, signals


def feature_inputs(group: str, encoded: Encoded | None) -> Inputs:
    parts = zip(encoded._fields, encoded, strict=True) if encoded else ()
    return {f"{group}_{name}": part for name, part in parts if part.shape[-1]}


@kernel
def _age_ms(t_now_ms: int, time_ms: int, resolution_ms: int) -> int:
    """Whole steps of the log's resolution, and at least one: training only sees events strictly before a choice."""
    return max((t_now_ms - time_ms) // resolution_ms, 1) * resolution_ms


@kernel
def _read_history(
    t_now_ms: Ints,
    event_rows: Ints,
    times_ms: Ints,
    model_events: int,
    resolution_ms: int,
    typical_age_days: float,
    signals: Floats,
) -> Floats:
    ages_days = np.ones(event_rows.shape, np.float32)
    for user in range(len(event_rows)):
        count = moments = 0
        log_age = total = 0.0
        while count < event_rows.shape[1] and event_rows[user, count]:
            if not count or times_ms[user, count] != times_ms[user, count - 1]:
                moments += 1
                ages_days[user, count] = _age_ms(t_now_ms[user], times_ms[user, count], resolution_ms) / DAY_MS
                if count < model_events:
                    log_age = np.log(ages_days[user, count] / np.float32(typical_age_days)) / 4
            else:
                ages_days[user, count] = ages_days[user, count - 1]
            if not count:
                signals[user, IDLE] = log_age
            total += log_age * (count < model_events)
            count += 1
        signals[user, MEAN_AGE], signals[user, SPAN] = total / max(min(count, model_events), 1), log_age
        signals[user, LENGTH], signals[user, MOMENTS] = np.log1p(count) / 2, np.log1p(moments) / 2
    return ages_days


@kernel
def _share_of_repeats(event_rows: Ints, signals: Floats) -> None:
    for user, rows in enumerate(event_rows):
        count = repeats = 0
        while count < len(rows) and rows[count]:
            same = 0
            for newer in range(count):
                same += rows[newer] == rows[count]
            repeats += same > 0
            count += 1
        signals[user, REPEAT_SHARE] = repeats / max(count, 1)


@kernel
def _count_clicks(t_now_ms: Ints, times_ms: Ints, skip_times_ms: Ints, resolution_ms: int, signals: Floats) -> None:
    for user in range(len(times_ms)):
        own = signals[user]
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
        for column in range(CHOICES, SKIP_AGE):
            own[column] = np.log1p(2 * own[column]) / 2
        # A log of whole days has no hours, so serving must see none either.
        angle = t_now_ms[user] // resolution_ms * resolution_ms % DAY_MS * (2 * np.pi / DAY_MS)
        own[HOUR_SINE], own[HOUR_COSINE] = np.sin(angle), np.cos(angle)
        if skip_times_ms[user, 0]:
            own[SKIP_AGE] = np.log1p(DAY_MS / _age_ms(t_now_ms[user], skip_times_ms[user, 0], resolution_ms)) / 4
