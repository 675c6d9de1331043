"""The sequence network: a backbone, with or without MARS, that matches a history with candidates."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from marsrank.ranker.model.signal_table import Family
from marsrank_train.models.backbones import BACKBONES, MARS_SUFFIX
from marsrank_train.models.encoders import RequestEncoder, embedding
from marsrank_train.models.layers import Interest, Match, Sequence, Tensors, masked_mean, swap
from marsrank_train.models.mars import Decay, Mars
from marsrank_train.models.spec import USER_WIDTH, ModelSpec

# An interest is scaled to length 1, unless it has faded to about this length.
FAINT_INTEREST = 0.01
# A backbone that attends takes this many pairs of an event and a candidate in one step.
PAIRS_AT_ONCE = 16_000


class Reading(NamedTuple):
    """What a network has made of some histories."""

    history: Sequence  # as the backbone saw it
    interest: Interest  # its vector is at most 1 long
    decay: Decay | None

    def link_weights(self) -> Tensor:
        """How much each event's links count, and how much by MARS's fastest rate alone: [B, L, 2]."""
        mask = swap(self.history.mask)
        if not self.decay:
            return torch.cat([mask, mask], dim=-1)
        return torch.cat([self.decay.weights * mask, torch.exp(self.decay.exponents[..., :1]) * mask], dim=-1)


class SequenceNetwork(nn.Module):
    def __init__(self, name: str, spec: ModelSpec) -> None:
        super().__init__()
        config, featuriser = spec.config, spec.featuriser
        self.name, self.typical_age_days = name, featuriser.typical_age_days
        self.history_signals = len(featuriser.user_signals.places(Family.HISTORY))  # they come first
        self.request = RequestEncoder(spec, self.history_signals, USER_WIDTH, 0.2)
        self.actions = embedding(len(featuriser.actions) + 1, spec.width, 0.01) if featuriser.actions else None
        self.of_age = nn.Linear(1, spec.width, bias=False) if config.age_feature else None
        if self.of_age:
            nn.init.zeros_(self.of_age.weight)
        self.backbone = BACKBONES[name.removesuffix(MARS_SUFFIX)](spec)
        self.mars = Mars(spec, USER_WIDTH + spec.width) if name.endswith(MARS_SUFFIX) else None
        self.summarises = config.mars.form == "summary"

    def forward(self, inputs: Tensors) -> Reading:
        events, ages_days, mask = inputs["events"], inputs["ages_days"].unsqueeze(-1), inputs["mask"].unsqueeze(1)
        user = self.request(inputs["user_signals"][:, : self.history_signals], inputs)
        if self.actions:
            events = events + self.actions(inputs["actions"])
        if self.of_age:
            events = events + self.of_age(torch.log(ages_days / self.typical_age_days) / 4)
        history, decay = Sequence(events, ages_days, mask, user), None
        if self.mars:
            decay = self.mars(torch.cat([user, masked_mean(events, mask)], dim=-1), history)
            if not self.summarises:
                history = history._replace(vectors=events * decay.relative_weights())
        vector, states, attention = self.backbone(history)
        if decay and self.summarises:
            summary = decay.summary(states, mask)
            vector, states = vector + summary, states + summary
        vector = vector * torch.rsqrt(vector.square().sum(dim=-1, keepdim=True) + FAINT_INTEREST**2)
        return Reading(history, Interest(vector, states, attention), decay)

    def match(self, reading: Reading, candidates: Tensor) -> Match:
        """`candidates` is [B, N, D], or [N, D] if all users have the same. A match is about a cosine."""
        if not self.backbone.attends:
            return Match((reading.interest.vector @ swap(candidates)).squeeze(1))
        # Users of like length go together, a few at a time: padding costs nothing, and the work stays in the cache.
        states, mask = reading.interest.states, reading.history.mask
        lengths, order = mask.sum(dim=(1, 2)).clamp(min=1).long().sort(descending=True, stable=True)
        sizes, longest, start = [], lengths.tolist(), 0
        while start < len(order):
            sizes.append(min(len(order) - start, 1 + PAIRS_AT_ONCE // (longest[start] * candidates.shape[-2])))
            start += sizes[-1]
        own = (
            torch.split(candidates[order], sizes)
            if candidates.dim() == 3
            else [candidates.expand(n, -1, -1) for n in sizes]
        )
        parts = zip(*(torch.split(one, sizes) for one in (lengths, states[order], mask[order])), own, strict=True)
        values = [
            self.backbone.match(some[:, : n[0]], real[..., : n[0]], items).values for n, some, real, items in parts
        ]
        return Match(torch.cat(values)[order.argsort()])
