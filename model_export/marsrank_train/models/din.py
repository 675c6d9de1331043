"""DIN (arXiv 1706.06978): a small MLP on each event and the candidate gives the attention.

Unlike the paper's, the weights pass through a softmax, and the activation is PReLU. The first layer on
[h, q, h ⊙ q, h - q] is linear, so it is kept as its three distinct parts and no history is copied per candidate.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from marsrank_train.models.backbone import Backbone
from marsrank_train.models.layers import Match, Sequence, masked_softmax, swap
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
        # The event's own part is one more column, and each candidate gains a 1 there, so one product adds both.
        with_ones, own = functional.pad(candidates, (0, 1), value=1.0), self.of_event(events)[..., None]
        parts = []
        for start in range(0, ATTENTION_WIDTH, UNITS_AT_ONCE):
            units = slice(start, start + UNITS_AT_ONCE)
            matrix = self.of_product.weight[units] * events[:, :, None] + self.of_candidate.weight[units]
            matrix = torch.cat([matrix, own[:, :, units]], dim=-1).flatten(1, 2)  # [B, L · units, D + 1]
            hidden = functional.leaky_relu(with_ones @ swap(matrix), self.activation.weight.item())
            parts.append(self.to_logit.weight[:, units] @ swap(hidden.reshape(-1, UNITS_AT_ONCE)))
        return sum(parts[1:], parts[0]).reshape(events.shape[0], -1, events.shape[1])

    def correlation(self, history: Sequence, candidate: Tensor) -> Tensor:
        return torch.exp(self.logits(history.vectors, candidate))[:, 0] * history.vectors.square().sum(-1).sqrt()
