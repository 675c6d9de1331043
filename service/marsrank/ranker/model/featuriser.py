"""What a version knows of its log, and the inputs that it makes of a history. Training and serving both use this."""

from functools import cached_property

import numpy as np
from pydantic import BaseModel

from marsrank.arrays import Floats, Ints
from marsrank.ranker.model.features import Encoded, FeatureGroup
from marsrank.ranker.model.model import Inputs
from marsrank.ranker.model.signal_table import Family, ListedSignals
from marsrank.ranker.model.user_signals import RAW_WIDTH, count_clicks, read_ages, scaled, share_of_repeats
from marsrank.ranker.routes import STORED_EVENTS


class Featuriser(BaseModel):
    """The fields with defaults are not in cards of format 1."""

    model_events: int  # the newest events, which a network reads and whose links count
    resolution_ms: int
    traffic: list[float]  # the log's usual decayed totals; 0 for rates too fast for its resolution
    actions: list[str]
    item: FeatureGroup
    user: FeatureGroup
    context: FeatureGroup
    signals: dict[str, float] = {}  # those that the graphs read, in order, and the scale of each
    least_traffic: list[float] = []  # the lowest totals that training saw
    typical_age_days: float = 1.0
    read_events: int = STORED_EVENTS  # the events that are searched for repeats and counted as choices
    repeats: bool = False
    reads_skips: bool = False
    new_item_events: float = 1.0  # an item with no events is taken to have had this many
    wanted_actions: list[str] = []  # those to predict, unless all are
    action_worth: list[float] = [0.0]  # by action index: how often the user went on to choose the same item

    @cached_property
    def action_index(self) -> dict[str, int]:
        return {action: index for index, action in enumerate(self.actions, start=1)}

    @cached_property
    def user_signals(self) -> ListedSignals:
        return ListedSignals(self.signals, of_user=True)

    @cached_property
    def candidate_signals(self) -> ListedSignals:
        return ListedSignals(self.signals, of_user=False)

    def read_history(
        self, t_now_ms: Ints, event_rows: Ints, times_ms: Ints, skip_times_ms: Ints
    ) -> tuple[Floats, Floats]:
        """The events' ages in days [B, L], and the users' signals. Arrays are newest first and padded with 0."""
        listed = self.user_signals
        raw = np.zeros((len(event_rows), RAW_WIDTH), np.float32)
        ages_days = read_ages(
            t_now_ms, event_rows, times_ms, self.model_events, self.resolution_ms, self.typical_age_days, raw
        )
        if self.repeats and Family.HISTORY in listed.families:
            share_of_repeats(event_rows, raw)
        if Family.CLICKS in listed.families:
            count_clicks(t_now_ms, times_ms, skip_times_ms, self.resolution_ms, raw)
        return ages_days, scaled(raw, listed.raw_columns, listed.scales)


def feature_inputs(group: str, encoded: Encoded | None) -> Inputs:
    parts = zip(encoded._fields, encoded, strict=True) if encoded else ()
    return {f"{group}_{name}": part for name, part in parts if part.shape[-1]}
