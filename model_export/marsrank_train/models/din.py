"""DIN (arXiv 1706.06978): a small MLP on each event and the candidate gives the attention.

Unlike the paper's, the weights pass through a softmax, and the activation is PReLU. The first layer on
[h, q, h ⊙ q, h - q] is linear, so it is kept as its three distinct parts and no history is copied per candidate.
"""

import torch
from torch import Tensor, nn

from marsrank_train.models.backbone import Backbone
from marsrank_train.models.layers import Match, Sequence, masked_softmax, swap, with_ones
from marsrank_train.models.spec import ModelSpec

ATTENTION_WIDTH = 36
# The exported graph takes the hidden units in turns, so that their values stay in the CPU's caches.
UNITS_AT_ONCE = 12


class Din(Backbone):
    attends, most_negatives = True, 32

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.of_event = nn.Linear(spec.width, ATTENTION_WIDTH)
        self.of_candidate = nn.Linear(spec.width, ATTENTION_WIDTH, bias=False)
        self.of_product = nn.Linear(spec.width, ATTENTION_WIDTH, bias=False)
        self.activation = nn.PReLU()
        self.to_logit = nn.Linear(ATTENTION_WIDTH, 1, bias=False)

    def match(self, states: Tensor, mask: Tensor, candidates: Tensor) -> Match:
        attention = masked_softmax(self.logits(states, candidates), mask)
        return Match((attention * (candidates @ swap(states))).sum(dim=-1), attention)

    def logits(self, events: Tensor, candidates: Tensor) -> Tensor:
        """[B, N, L]. One contraction in two orders: training has few candidates a user, and serving has many."""
        if not torch.onnx.is_in_onnx_export():
            hidden = self.of_product(events[:, None] * candidates[:, :, None])
            hidden = hidden + self.of_event(events)[:, None] + self.of_candidate(candidates)[:, :, None]
            logits: Tensor = self.to_logit(self.activation(hidden)).squeeze(-1)
            return logits
        users, length, width = events.shape[0], events.shape[1], int(events.shape[2])
        # All events in one row: ONNX Runtime broadcasts quickly only along a long axis.
        row, own = events.flatten(1)[:, None], swap(self.of_event(events))[..., None]
        # The event's own part is one more column, and each candidate gains a 1 there, so one product adds both.
        candidates = swap(with_ones(candidates))
        # PReLU is a ReLU, which is twice as quick, plus a linear part, which needs no hidden units.
        linear = self.to_logit.weight * self.activation.weight
        parts = []
        for start in range(0, ATTENTION_WIDTH, UNITS_AT_ONCE):
            units = slice(start, start + UNITS_AT_ONCE)
            scale, shift = (part.weight[units].repeat(1, length) for part in (self.of_product, self.of_candidate))
            matrix = torch.cat([(row * scale + shift).reshape(users, UNITS_AT_ONCE, -1, width), own[:, units]], dim=-1)
            hidden = (matrix.reshape(users, -1, width + 1) @ candidates).reshape(users, UNITS_AT_ONCE, -1)
            parts.append((self.to_logit.weight - linear)[:, units] @ torch.relu(hidden))
        # What is the same for all of a candidate's events is left out, since the softmax cancels it.
        linear_part = events * (linear @ self.of_product.weight), events @ swap(linear @ self.of_event.weight)
        return swap(sum(parts[1:], parts[0]).reshape(users, length, -1) + torch.cat(linear_part, dim=-1) @ candidates)

    def correlation(self, history: Sequence, candidate: Tensor) -> Tensor:
        return torch.exp(self.logits(history.vectors, candidate))[:, 0] * history.vectors.square().sum(-1).sqrt()
