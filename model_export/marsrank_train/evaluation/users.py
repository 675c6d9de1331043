"""What MARS makes of each user in a sample, and the drift reference built from it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from marsrank.arrays import Floats, Ints
from marsrank.ranker.featuriser import UNKNOWN
from marsrank.ranker.routes import ROUTES, TIERS, Route
from marsrank.versions.reference import Distribution, Reference
from marsrank_train.data.dataset import Batch, Dataset
from marsrank_train.evaluation.metrics import Scored
from marsrank_train.evaluation.predictions import run
from marsrank_train.evaluation.summary import on_route, tier_of
from marsrank_train.models.network import Network

# A reference from fewer examples is so noisy that it would look like drift.
LEAST_REFERENCE = 300


class Decays(NamedTuple):
    history_length: Ints  # [users]
    rates: Floats  # [users, K]
    mixing: Floats  # [users, K]


def decays_of(network: Network, dataset: Dataset, batches: Iterable[Batch]) -> Decays | None:
    if not network.mars:
        return None
    parts = [
        (batch.examples, decay.rates[:, 0].cpu().numpy(), decay.mixing[:, 0].cpu().numpy())
        for batch in batches
        if (decay := run(network, batch).decay)
    ]
    examples, rates, mixing = map(np.concatenate, zip(*parts, strict=True))
    length = dataset.examples.history_length[examples]
    return Decays(length[length > 0], rates[length > 0], mixing[length > 0])


def drift_reference(
    dataset: Dataset,
    validation: Sequence[Batch],
    decays: dict[Route, Decays | None],
    scores: dict[Route, Scored],
    dense_from: int,
) -> Reference:
    """`validation` has the ids that were known at the split, so its unknown items are those that came after."""
    examples = np.concatenate([batch.examples for batch in validation])
    length = dataset.examples.history_length[examples]
    idle_days = np.concatenate([batch.inputs["ages_days"][batch.history_mask[:, 0], 0] for batch in validation])
    unknown = [(b.inputs["item_ids"][:, -b.real.shape[1] :] == UNKNOWN)[b.real] for b in validation]
    found = [
        Distribution.of("route", (length > 0) * 1.0 + (length >= dense_from), edges=[0.5, 1.5]),
        Distribution.of("unknown_items", np.concatenate(unknown) * 1.0, edges=[0.5]),
        Distribution.of("idle_days", idle_days),
    ]
    found += [Distribution.of("score", rows.score, route=route) for route, rows in scores.items() if len(rows)]
    for route in ROUTES:
        if users := decays[route]:
            served = on_route(route, users.history_length, dense_from)
            tier = tier_of(users.history_length)
            found += [
                Distribution.of(signal, column, route=route, tier=TIERS[number], k=str(k))
                for number in np.unique(tier[served])
                for signal, values in (("lambda", users.rates), ("alpha", users.mixing))
                for k, column in enumerate(values[served & (tier == number)].T)
            ]
    recent_ms = dataset.trend.times_ms[dataset.trend.rank(dataset.examples.time_ms(examples).min()) :]
    return Reference(
        distributions=[one for one in found if one.samples >= LEAST_REFERENCE],
        longest_silence_ms=int(np.diff(recent_ms).max(initial=dataset.featuriser.resolution_ms)),
    )
