"""The one featuriser: training and serving both make a model's inputs here."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from marsrank.arrays import Floats, Ints
from marsrank.events import DAY_MS
from marsrank.ranker.features import Encoded, FeatureGroup
from marsrank.ranker.trend import trend_mixing

Inputs = dict[str, NDArray[Any]]
UNKNOWN = 0  # the index of an item or an action that training never saw
MASK = "history_mask"  # a graph's input beside the featuriser's: 1 for an event, and 0 for padding
HISTORY_INPUTS = ("ages_days", "actions", MASK)


class Featuriser(BaseModel):
    model_events: int
    resolution_ms: int
    traffic: list[float]  # the log's decayed totals; 0 for rates too fast for its resolution
    actions: list[str]
    item: FeatureGroup
    user: FeatureGroup
    context: FeatureGroup

    @cached_property
    def action_index(self) -> dict[str, int]:
        return {action: index for index, action in enumerate(self.actions, start=1)}

    @cached_property
    def declares_features(self) -> bool:
        """Any beside the items' category."""
        return len(self.item.features + self.user.features + self.context.features) > 1

    @cached_property
    def _step_days(self) -> Floats:
        return np.array(self.resolution_ms / DAY_MS, np.float32)

    def mixing(self, totals: Floats, newest_ms: Ints | int) -> Floats:
        return trend_mixing(totals, newest_ms, np.array(self.traffic))

    def ages_days(self, t_now_ms: Ints, times_ms: Ints) -> Floats:
        """Whole steps of the log's resolution, and at least one: training only sees events strictly before a label."""
        steps = ((t_now_ms - times_ms) // self.resolution_ms).astype(np.float32)
        steps *= self._step_days
        ages_days: Floats = np.maximum(steps, self._step_days)
        return ages_days

    def inputs(
        self,
        *,
        t_now_ms: Ints,  # [B, 1]
        times_ms: Ints,  # [B, L], newest first
        actions: Ints | None,  # [B, L]
        keys: Ints,  # [B, L + N], equal for the same item; the history comes first, then the candidates
        ids: Ints,  # [B, L + N]
        items: Encoded,  # [B, L + N, slots]
        trend: Floats,  # [B, L + N, TREND_INPUTS]
        user: Encoded | None,  # [B, 1, slots]
        context: Encoded | None,
    ) -> Inputs:
        inputs: Inputs = {
            "ages_days": self.ages_days(t_now_ms, times_ms),
            "item_keys": keys,
            "item_ids": ids,
            "item_trend": trend.astype(np.float32),
        }
        if actions is not None:
            inputs["actions"] = actions
        for name, encoded in (("item", items), ("user", user), ("context", context)):
            if encoded is not None:
                if encoded.tokens.shape[-1]:
                    inputs[f"{name}_tokens"] = encoded.tokens
                if encoded.numbers.shape[-1]:
                    inputs[f"{name}_numbers"] = encoded.numbers
        return inputs
