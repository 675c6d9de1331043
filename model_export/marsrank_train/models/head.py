"""Heads: small networks that turn a candidate's live signals and its match into a logit."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from marsrank.ranker.model.features import Kind
from marsrank.ranker.model.signal_table import TREND_SPANS
from marsrank_train.models.encoders import FeatureEncoder, RequestEncoder
from marsrank_train.models.layers import Tensors, swap
from marsrank_train.models.spec import HIDDEN_WIDTH, ModelSpec

FALLBACK = "popularity"
FIRST_WIDTH, SECOND_WIDTH = 48, 16
# After its live signals a candidate has its match and two facts: it has an embedding, and it has features.
MATCH, HAS_EMBEDDING, HAS_FEATURES = -3, -2, -1
CHOICE_TERMS, CLICK_TERMS = 4, 8
# Taken from the logit of an id that has neither events nor features. No log shows such an id being passed over.
UNHEARD_OF_PENALTY = 10.0
LEAST_DEVIATION = 0.2
NO_CEILING = 1e9


class Range(NamedTuple):
    """What training saw of some inputs. Beyond it a network's answer is anyone's guess, so they are clipped to it."""

    low: Tensor
    high: Tensor
    mean: Tensor
    scale: Tensor  # 0 for an input that never varied

    @classmethod
    def of(cls, values: Tensor) -> "Range":
        if not len(values):
            values = torch.arange(2.0)[:, None].expand(2, values.shape[1])
        low, high, values = (
            values.amin(dim=0).float(),
            values.amax(dim=0).float(),
            values[:: len(values) // 200_000 + 1],
        )
        scale = (high > low) / values.float().std(dim=0, correction=0).clamp(min=LEAST_DEVIATION)
        return cls(low, high, values.float().mean(dim=0), scale)


class Head(nn.Module):
    """`item_terms` runs once for an item and `user_terms` once for a request. `forward` runs for each candidate."""

    high: Tensor
    mean: Tensor
    scale: Tensor
    user_range: Tensor
    unread: tuple[Kind, ...] = ()

    def __init__(self, spec: ModelSpec, signals: Range, users: Range, terms: int, earlier_terms: int = 0) -> None:
        super().__init__()
        self.features = FeatureEncoder("item", spec.featuriser.item, terms, 0.01, self.unread)
        self.signal_count, terms = len(signals.high), terms + earlier_terms
        self.width = self.signal_count + terms
        self.register_buffer("high", functional.pad(signals.high, (0, terms), value=NO_CEILING))
        self.register_buffer("mean", functional.pad(signals.mean, (0, terms)))
        self.register_buffer("scale", functional.pad(signals.scale, (0, terms), value=1.0))
        self.register_buffer("user_range", torch.stack(users))
        self.request = RequestEncoder(spec, len(users.high), HIDDEN_WIDTH, 0.1)
        self.of_user = nn.Linear(HIDDEN_WIDTH, FIRST_WIDTH + 1)
        self.first, self.second = nn.Linear(self.width, FIRST_WIDTH, bias=False), nn.Linear(FIRST_WIDTH, SECOND_WIDTH)
        self.last, self.direct = nn.Parameter(torch.zeros(1, SECOND_WIDTH)), nn.Parameter(torch.zeros(1, self.width))
        for parameter in self.of_user.parameters():
            nn.init.zeros_(parameter)

    def item_terms(self, inputs: Tensors) -> Tensor:
        terms: Tensor = self.features(inputs)
        return terms

    def user_terms(self, inputs: Tensors) -> Tensor:
        """The first layer's bias for each user, and then their level: [B, 1, FIRST_WIDTH + 1]."""
        low, high, mean, scale = self.user_range
        signals = (torch.minimum(torch.maximum(inputs["user_signals"], low), high) - mean) * scale
        # The candidates' means are taken off here, once for a request.
        means = torch.cat([self.first.weight, self.direct]) @ (self.mean * self.scale)
        terms: Tensor = self.of_user(torch.relu(self.request(signals, inputs))) - means
        return terms

    def forward(self, signals: Tensor, user_terms: Tensor, item_terms: Tensor | None = None) -> Tensor:
        """Serving has the item's terms among the signals. Training keeps them apart: only they need a gradient."""
        # ONNX Runtime is several times quicker at expanding and then adding than at broadcasting along a short axis.
        signals = torch.minimum(signals, widened(self.high, signals, NO_CEILING).expand_as(signals))
        first = swap(widened(self.first.weight * self.scale, signals))
        hidden = with_bias(signals, first, user_terms[..., :FIRST_WIDTH])
        # [1, H] @ [H, N] is tens of times quicker in ONNX Runtime than [N, H] @ [H].
        logits = widened(self.direct * self.scale, signals) @ swap(signals)
        if item_terms is not None:
            own = item_terms[..., : self.width - self.signal_count]
            hidden = hidden + own @ swap(self.first.weight[:, self.signal_count :])
            logits = logits + self.direct[:, self.signal_count :] @ swap(own)
        hidden = torch.relu(hidden) @ swap(self.second.weight)
        hidden = torch.relu(hidden + self.second.bias.expand_as(hidden[:1]))
        return (self.last @ swap(hidden) + logits + user_terms[..., FIRST_WIDTH:]).flatten(1)


def widened(weights: Tensor, signals: Tensor, filler: float = 0.0) -> Tensor:
    """Cut or padded to the signals' columns. In a served graph those include another head's terms, and a last 1."""
    return functional.pad(weights, (0, int(signals.shape[-1]) - int(weights.shape[-1])), value=filler)


def with_bias(signals: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """A served graph takes each user's bias for the weights of its last column, which spares it two passes."""
    if torch.onnx.is_in_onnx_export():
        return signals @ (weights + torch.eye(int(weights.shape[0]), device=bias.device)[:, -1:] @ bias)
    return signals @ weights + bias


class ChoiceHead(Head):
    """Its logit is the logarithm of the chance that the candidate is the user's next choice, plus a constant."""

    heard_of: Tensor
    # These name an item almost uniquely, so its terms would learn by heart what was popular in the training periods.
    # They reach this head through the match and the signals.
    unread = ("text", "vector")

    def __init__(self, spec: ModelSpec, signals: Range, users: Range) -> None:
        super().__init__(spec, signals, users, CHOICE_TERMS)
        place_of = spec.featuriser.candidate_signals.names.index
        # It starts as a plain rule, which is what a log too small to learn from is left with.
        with torch.no_grad():
            self.direct[0, [place_of(f"trend_{span}") for span in TREND_SPANS]] = 0.15
            self.direct[0, [place_of("near_all"), self.signal_count + MATCH]] = 0.4
        heard_of = torch.zeros(1, self.width)
        heard_of[0, [place_of("has_events"), self.signal_count + HAS_EMBEDDING, self.signal_count + HAS_FEATURES]] = 2.0
        self.register_buffer("heard_of", heard_of)

    def forward(self, signals: Tensor, user_terms: Tensor, item_terms: Tensor | None = None) -> Tensor:
        logits = super().forward(signals, user_terms, item_terms)
        if self.training:
            return logits
        heard_of = (widened(self.heard_of, signals) @ swap(signals)).flatten(1).clamp(max=1)
        return logits + (heard_of - 1) * UNHEARD_OF_PENALTY


class ClickHead(Head):
    """Its logit is that of a click on a shown item. It builds on a choice head, which has learned from every row."""

    def __init__(self, spec: ModelSpec, signals: Range, users: Range, choice: ChoiceHead) -> None:
        super().__init__(spec, signals, users, CLICK_TERMS, CHOICE_TERMS)
        self.choice, self.of_choice = choice.requires_grad_(False), nn.Parameter(torch.tensor(0.5))

    def item_terms(self, inputs: Tensors) -> Tensor:
        return torch.cat([self.choice.item_terms(inputs), super().item_terms(inputs)], dim=-1)

    def user_terms(self, inputs: Tensors) -> Tensor:
        return torch.cat([super().user_terms(inputs), self.choice.user_terms(inputs)], dim=-1)

    def forward(self, signals: Tensor, user_terms: Tensor, item_terms: Tensor | None = None) -> Tensor:
        own, of_choice = torch.split(user_terms, FIRST_WIDTH + 1, dim=-1)
        choice = Head.forward(self.choice, signals, of_choice, item_terms)
        return super().forward(signals, own, item_terms) + self.of_choice * choice
