"""What every family of signals reads."""

from typing import NamedTuple

from marsrank.arrays import Floats, Ints
from marsrank.ranker.model.declared import Overrides


class Past(NamedTuple):
    """Histories, newest first and padded with 0."""

    rows: Ints  # int32 [B, L]
    ages_days: Floats  # float32 [B, L]
    actions: Ints  # int32 [B, L]
    link_weights: Floats  # float32 [B, up to model_events, 2]: MARS's weight, and that of its fastest rate alone
    skipped_rows: Ints  # int32 [B, any]
    t_now_ms: Ints  # int64 [B]

    @property
    def read_events(self) -> int:
        """How many of the newest events the network read."""
        count: int = self.link_weights.shape[1]
        return count


class Offer(NamedTuple):
    """Each user's candidates. An id that the catalogue lacks has a negative row, and padding has 0."""

    rows: Ints  # int32 [B, N]
    overrides: Overrides | None  # features that came with the request
