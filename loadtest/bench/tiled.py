"""The same DIN+MARS weights, exported the usual way: one row for each candidate, each with a copy of the history."""

import copy
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from loadtest.bench.peers.scoring import tile
from marsrank.ranker.featuriser import HISTORY_INPUTS, Inputs
from marsrank.ranker.model import Model
from marsrank_train.evaluation.calibration import Calibrator
from marsrank_train.export import OPSET, Served
from marsrank_train.models.din import Din
from marsrank_train.models.layers import Interest, Sequence, swap
from marsrank_train.models.network import Network


class TextbookDin(nn.Module):
    """One layer on [h, q, h ⊙ q, h - q]. The last part's weights are already in the first two, and so are zero."""

    per_candidate = multiplies = True

    def __init__(self, din: Din) -> None:
        super().__init__()
        parts = [din.of_event.weight, din.of_candidate.weight, din.of_product.weight, 0 * din.of_event.weight]
        self.weight, self.din = nn.Parameter(torch.cat(parts, dim=1)), din

    def forward(self, history: Sequence, candidates: Tensor) -> Interest:
        h, q = history.vectors, candidates.expand_as(history.vectors)
        hidden = nn.functional.linear(torch.cat([h, q, h * q, h - q], dim=-1), self.weight, self.din.of_event.bias)
        attention = torch.softmax(swap(self.din.to_logit(self.din.activation(hidden))), dim=-1)
        return Interest(attention @ h, candidates, h)


class ScoresOnly(Served):
    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        named = dict(zip(self.input_names, inputs, strict=True))
        return (self.outputs(named)["scores"],)


def export_tiled(network: Network, model: Model, example: Inputs, path: Path) -> None:
    network, route = copy.deepcopy(network), model.card.routes["sparse"]
    network.backbone = TextbookDin(network.backbone)
    inputs = tile(example)
    served = ScoresOnly(network, Calibrator(route.calibration_scale, route.calibration_shift), list(inputs))
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            served,
            tuple(map(torch.from_numpy, inputs.values())),
            path,
            dynamo=False,
            input_names=list(inputs),
            output_names=["scores"],
            dynamic_axes={name: {0: "rows", 1: "events" if name in HISTORY_INPUTS else "items"} for name in inputs},
            opset_version=OPSET,
        )
