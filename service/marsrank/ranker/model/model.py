"""What the ranker asks of a model version, whatever its format. Shapes: B users, L events, N candidates, K rates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from marsrank.arrays import Flags, Floats, Ints
from marsrank.ranker.model.batch import Batch, Vocabulary
from marsrank.ranker.model.declared import Overrides
from marsrank.ranker.model.item_features import ItemFeatures
from marsrank.ranker.model.neighbours import ItemIndex
from marsrank.ranker.routes import Route

Inputs = dict[str, NDArray[Any]]


class RunnableGraph(Protocol):
    """An exported graph. The ranker does no I/O, so `versions` opens it."""

    input_names: list[str]

    def run(self, inputs: Inputs, explain: bool = False) -> dict[str, Any]: ...


@dataclass(slots=True)
class UserStates:
    """A batch as a model has read it. A model subclasses this to keep more for `score`."""

    route: Route
    event_rows: Ints  # [B, L], newest first, 0 for padding
    event_weights: Floats  # [B, L], how much each event's links count; 0 for padding
    ages_days: Floats  # [B, L], as the model saw them
    interest: Floats | None  # [B, D]; `interest @ item_vectors.T` is the embedding match
    rates: Floats | None  # [B, K], MARS's λ. Format 1 sets it, and `mixing`, only once it has scored.
    mixing: Floats | None  # [B, K], MARS's α


class Scores(NamedTuple):
    values: Floats  # float32 [B, N]
    # The graph's inputs for one user and the candidates at some places. The journal calls it later, on its own thread.
    inputs: Callable[[int, Ints], Inputs]


def joined(parts: Sequence[Scores]) -> Scores:
    """Of a batch that was scored some users at a time, and equally many in each part but the last."""
    at_once = len(parts[0].values)
    values = np.concatenate([part.values for part in parts])
    return Scores(values, lambda user, places: parts[user // at_once].inputs(user % at_once, places))


class Attention(NamedTuple):
    time_weights: Floats | None  # [L], MARS's weight of each event
    shares: Floats | None  # [N, L], each event's share for each candidate; None if all are equal


class Model(Protocol):
    version: str
    dense_from: int
    trained_until_ms: int
    repeats: bool  # users of the training log came back to the same items
    reads_skips: bool  # it needs `History.skipped`
    architectures: Mapping[Route, str]  # such as "din+mars"
    has_one_warm_model: bool  # the sparse and the dense route have the same graphs, so their users can share a run
    vocabulary: Vocabulary
    item_features: ItemFeatures
    item_vectors: Floats | None  # [catalogue rows or more, D]
    item_index: ItemIndex | None  # of those vectors, where there are too many to compare one by one
    trained_shares: Floats | None  # of recent training events, by catalogue row; may be shorter than the catalogue

    def refresh(self, rows: Ints) -> None:
        """Called with catalogue rows that are new or have changed, once `item_features` has them."""

    def known(self, rows: Ints) -> Flags:
        """Whether training saw each item. Row 0 and negative rows are unknown."""

    def encode(self, route: Route, batch: Batch) -> UserStates: ...

    def score(self, users: Any, rows: Ints, overrides: Overrides | None = None) -> Scores:
        """`rows` is int32 [B, N], padded with 0. Each id that the catalogue lacks has a negative row of its own."""

    def attention(self, users: Any, rows: Ints, overrides: Overrides | None = None) -> Attention:
        """For a batch of one user."""

    def replay(self, users: Any, rows: Ints, served: Inputs) -> tuple[bool, Floats]:
        """Scores one journalled request, taking from `served` only what came from the live catalogue.

        Gives whether the other inputs came out as they were served, and the scores [N].
        """
