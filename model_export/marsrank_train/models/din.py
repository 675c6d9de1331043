"""DIN (arXiv 1706.06978): a small MLP on each event and the candidate gives the attention.

Unlike the paper's, the weights pass through a softmax, and the activation is PReLU. The first layer on
[h, q, h ⊙ q, h - q] is linear, so it is kept as its three distinct parts and no history is copied per candidate.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from marsrank_train.models.backbone import Backbone
from marsrank_train.models.blueprint import Blueprint
from marsrank_train.models.layers import Interest, Sequence, masked_softmax, swap

ATTENTION_WIDTH = 36


class Din(Backbone):
    per_candidate = True

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.of_event = nn.Linear(blueprint.width, ATTENTION_WIDTH)
        self.of_candidate = nn.Linear(blueprint.width, ATTENTION_WIDTH, bias=False)
        self.of_product = nn.Linear(blueprint.width, ATTENTION_WIDTH, bias=False)
        self.activation = nn.PReLU()
        self.to_logit = nn.Linear(ATTENTION_WIDTH, 1, bias=False)

    def forward(self, history: Sequence, candidates: Tensor) -> Interest:
        attention = masked_softmax(self.logits(history.vectors, candidates), history.mask)
        return Interest(attention @ history.vectors, candidates, history.vectors, attention)

    def logits(self, events: Tensor, candidates: Tensor) -> Tensor:
        """[B, N, L]. One contraction in two orders: few candidates for each of many users, or many for one."""
        if events.dim() > 2:
            hidden = self.of_product(events[:, None] * candidates[:, :, None])
            hidden = hidden + self.of_event(events)[:, None] + self.of_candidate(candidates)[:, :, None]
            logits: Tensor = self.to_logit(self.activation(hidden)).squeeze(-1)
            return logits
        matrix = self.of_product.weight[:, None] * events + self.of_candidate.weight[:, None]  # [H, L, D]
        bias = swap(self.of_event(events)).reshape(-1, 1)
        # With a constant slope, ONNX Runtime fuses the bias and the activation into this one GEMM.
        hidden = torch.addmm(bias, matrix.reshape(-1, self.of_event.in_features), swap(candidates))
        hidden = functional.leaky_relu(hidden, self.activation.weight.item())
        return swap((self.to_logit.weight @ hidden.reshape(ATTENTION_WIDTH, -1)).reshape(events.shape[0], -1))

    def correlation(self, history: Sequence, candidate: Tensor) -> Tensor:
        return torch.exp(self.logits(history.vectors, candidate))[:, 0] * history.vectors.square().sum(-1).sqrt()
