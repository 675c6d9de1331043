"""Splits the examples at one point in time."""

from dataclasses import dataclass

import numpy as np

from marsrank.arrays import Flags, Ints
from marsrank.errors import MarsrankError
from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset

MOST_HELD_OUT = 50_000
# Click probabilities need more rows to calibrate than one scale for sampled negatives does.
CALIBRATION_SHARE = {True: 0.5, False: 0.15}


@dataclass(frozen=True)
class Split:
    at_ms: int
    train: Ints  # before the split; oldest first, like `newest`
    validation: Ints  # from the split on
    newest: Ints  # from the split on, and open to the final fit
    calibration: Ints  # no fit sees these


def split_examples(dataset: Dataset, config: TrainConfig) -> Split:
    examples = dataset.examples
    times_ms = examples.time_ms()
    at_ms = int(np.quantile(times_ms, 1 - config.validation_share, method="higher"))
    later = times_ms >= at_ms
    if later.all():
        later = times_ms > at_ms
        at_ms += 1
    warm = examples.history_length > 0
    if not (warm & later).any() or not (warm & ~later).any():
        raise MarsrankError(
            "the log is too short to learn from: it needs users who return, before and after its last tenth. "
            "`marsrank validate` shows its times and history lengths"
        )

    random = np.random.default_rng(0)
    lot = random.random(int(examples.rows.user.max()) + 1, np.float32)[examples.rows.user[examples.row]]
    share = min(CALIBRATION_SHARE[dataset.labelled], MOST_HELD_OUT / later.sum())
    held_out = later & (lot < share)
    if not config.final_epochs or not (held_out & warm).any():
        held_out = later.copy()
    # Late in a log few users are new, so the cold route also takes rows from the newest third of its own.
    cold_from_ms = np.quantile(times_ms[~warm], 2 / 3) if not warm.all() else at_ms
    held_out |= ~warm & (times_ms > cold_from_ms) & (lot < share)

    by_time = np.argsort(times_ms, kind="stable").astype(np.int32)

    def sample(chosen: Flags, most: int) -> Ints:
        found = np.flatnonzero(chosen).astype(np.int32)
        return np.sort(random.choice(found, most, replace=False)) if len(found) > most else found

    return Split(
        at_ms,
        train=by_time[(~later & ~held_out)[by_time]],
        validation=sample(later, MOST_HELD_OUT),
        newest=by_time[(later & ~held_out)[by_time]],
        calibration=sample(held_out, 2 * MOST_HELD_OUT),
    )
