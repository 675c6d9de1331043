"""The networks behind the three routes: for each user, one history and many candidates."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from marsrank.ranker.trend import RATES, TREND_INPUTS
from marsrank_train.models.backbones import BACKBONES, MARS_SUFFIX
from marsrank_train.models.blueprint import HIDDEN_WIDTH, ModelSpec
from marsrank_train.models.encoders import ItemEncoder, ScopeEncoder, Tensors, TrendEncoder, embedding
from marsrank_train.models.layers import Sequence, event_count, masked_mean, swap
from marsrank_train.models.mars import Decay, Mars

FALLBACK = "popularity"
REQUEST_WIDTH = 16
# Embedding decay keeps item vectors short, and their products would otherwise be too faint to learn from.
MATCH_GAIN = 3.0
# An item's appeal is one weight that few steps touch, so each step must move it further.
APPEAL_GAIN = 3.0


class Output(NamedTuple):
    logits: Tensor  # [B, N]
    decay: Decay | None = None
    attention: Tensor | None = None
    history: Sequence | None = None  # as the backbone saw it
    candidates: Tensor | None = None


class Network(nn.Module):
    reads_history = True

    def __init__(self, name: str, blueprint: ModelSpec) -> None:
        super().__init__()
        self.name = name
        self.mars: Mars | None = None
        self.trend = TrendEncoder(blueprint)
        self.to_logit = nn.Linear(HIDDEN_WIDTH, 1)
        nn.init.constant_(self.to_logit.bias, blueprint.base_logit)
        # The trend counts clicks, and so cannot tell an item that is liked from one that is often shown.
        self.appeal = embedding(blueprint.item_count + 1, 1, scale=0) if blueprint.labelled else None
        featuriser = blueprint.featuriser
        scopes = {"user": featuriser.user, "context": featuriser.context}
        self.request = nn.ModuleDict(
            {key: ScopeEncoder(key, scope, REQUEST_WIDTH) for key, scope in scopes.items() if scope.features}
        )

    def forward(self, inputs: Tensors, mask: Tensor) -> Output:
        raise NotImplementedError

    def _with_appeal(self, logits: Tensor, inputs: Tensors, history_length: int) -> Tensor:
        if not self.appeal:
            return logits
        appeal: Tensor = self.appeal(inputs["item_ids"][..., history_length:])
        return logits + APPEAL_GAIN * appeal.squeeze(-1)


class PopularityNetwork(Network):
    """The fallback: decayed popularity at several rates, smoothed by what is usual for the item's category."""

    reads_history = False

    def __init__(self, blueprint: ModelSpec) -> None:
        super().__init__(FALLBACK, blueprint)
        self.features = ScopeEncoder("item", blueprint.featuriser.item, HIDDEN_WIDTH)
        self.of_trend = nn.Linear(TREND_INPUTS, HIDDEN_WIDTH)
        self.of_request = nn.ModuleList(nn.Linear(REQUEST_WIDTH, HIDDEN_WIDTH) for _ in self.request)
        # Returning users' rows teach it too, and this lets it tell them from the new users that it serves.
        self.returning = nn.Parameter(torch.zeros(HIDDEN_WIDTH))
        self.of_counts = nn.Parameter(torch.full((RATES,), 0.15))

    def forward(self, inputs: Tensors, mask: Tensor) -> Output:
        length = mask.shape[-1]
        hidden = (self.of_trend(self.trend(inputs)) + self.features(inputs))[:, length:]
        for encoder, projection in zip(self.request.values(), self.of_request, strict=True):
            hidden = hidden + projection(encoder(inputs))
        # A part that can only rise with the counts, and goes on rising beyond any that training saw.
        popularity = torch.log1p(inputs["item_trend"][:, length:, :RATES]) @ self.of_counts.abs()
        logits = self.to_logit(torch.relu(hidden + mask[..., :1] * self.returning)).squeeze(-1) + popularity
        return Output(self._with_appeal(logits, inputs, length))


class SequenceNetwork(Network):
    STATISTICS = 4
    SEEN_INPUTS = 2

    def __init__(self, name: str, blueprint: ModelSpec) -> None:
        super().__init__(name, blueprint)
        config, featuriser, width = blueprint.config, blueprint.featuriser, blueprint.width
        self.items = ItemEncoder(blueprint)
        self.actions = embedding(len(featuriser.actions) + 1, width) if featuriser.actions else None
        self.seen_actions = embedding(len(featuriser.actions) + 1, self.SEEN_INPUTS) if self.actions else None
        self.of_age = nn.Linear(1, width, bias=False) if config.age_feature else None
        self.backbone = BACKBONES[name.removesuffix(MARS_SUFFIX)](blueprint)
        if name.endswith(MARS_SUFFIX):
            self.mars = Mars(blueprint, self.STATISTICS + width + REQUEST_WIDTH * ("user" in self.request))
        self.summarises = config.mars.form == "summary"
        self.typical_age_days = float(blueprint.age_quantiles(np.array(0.5)))
        self.of_seen = nn.Linear(1, self.SEEN_INPUTS)

        vectors = 1 + (self.backbone.multiplies or self.backbone.per_candidate)
        self.of_candidate = nn.Linear(vectors * width + TREND_INPUTS + self.SEEN_INPUTS, HIDDEN_WIDTH, bias=False)
        user_width = self.STATISTICS + REQUEST_WIDTH * len(self.request) + width * (not self.backbone.per_candidate)
        self.of_user = nn.Linear(user_width, HIDDEN_WIDTH)

    def forward(self, inputs: Tensors, mask: Tensor) -> Output:
        ages_days = inputs["ages_days"].unsqueeze(-1)
        length = inputs["ages_days"].shape[-1]
        trend = self.trend(inputs)
        vectors = self.items(inputs, trend)
        events, candidates = vectors[..., :length, :], vectors[..., length:, :]
        log_ages = torch.log(ages_days / self.typical_age_days) * 0.25
        if self.actions:
            events = events + self.actions(inputs["actions"])
        if self.of_age:
            events = events + self.of_age(log_ages)
        history = Sequence(events, ages_days, mask)
        statistics = self._statistics(log_ages, mask)
        request = {key: encoder(inputs) for key, encoder in self.request.items()}

        decay = None
        if self.mars:
            declared = [request["user"]] if "user" in request else []
            decay = self.mars(torch.cat([*statistics, masked_mean(events, mask), *declared], dim=-1), history)
            if not self.summarises:
                history = history._replace(vectors=events * decay.weights)
        interest = self.backbone(history, candidates)
        vector = interest.vector
        if decay and self.summarises:
            vector = vector + decay.summary(interest.states, mask)

        per_candidate = [candidates, trend[..., length:, :], self._seen(inputs, log_ages, length, mask)]
        per_user = [*statistics, *request.values()]
        if not self.backbone.per_candidate:
            per_user.append(vector)
        if self.backbone.multiplies:
            per_candidate.append(vector * MATCH_GAIN * interest.query)
        elif self.backbone.per_candidate:
            per_candidate.append(vector)
        hidden = self.of_candidate(torch.cat(per_candidate, dim=-1)) + self.of_user(torch.cat(per_user, dim=-1))
        logits = self.to_logit(torch.relu(hidden))
        if self.backbone.multiplies:
            logits = logits + per_candidate[-1].sum(dim=-1, keepdim=True)
        return Output(
            self._with_appeal(logits.squeeze(-1), inputs, length), decay, interest.attention, history, candidates
        )

    def _statistics(self, log_ages: Tensor, mask: Tensor) -> list[Tensor]:
        """Idle time, mean age, span and length, each [B, 1, 1]."""
        idle = log_ages[:, :1]
        span = idle + ((log_ages - idle) * swap(mask)).amax(dim=-2, keepdim=True)
        return [idle, masked_mean(log_ages, mask), span, event_count(mask).log1p() * 0.5]

    def _seen(self, inputs: Tensors, log_ages: Tensor, length: int, mask: Tensor) -> Tensor:
        """How often, how lately and with which actions the user had each candidate before: [B, N, SEEN_INPUTS]."""
        keys = inputs["item_keys"]
        same = keys[:, length:, None] == keys[:, None, :length]
        worth: Tensor = self.of_seen(log_ages)
        if self.seen_actions:
            worth = worth + self.seen_actions(inputs["actions"])
        return same.float() @ (worth * swap(mask))


def build_network(name: str, blueprint: ModelSpec) -> Network:
    return PopularityNetwork(blueprint) if name == FALLBACK else SequenceNetwork(name, blueprint)
