"""marsrank's command, except that a version also gets heads with DIN's attention as the paper has it.

That is one layer on [h, q, h ⊙ q, h - q], and a plain bias in the head. marsrank's own forms pay off over many
candidates, and would slow down a peer that has one in each row.
"""

import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import functional

from marsrank.cli.main import main
from marsrank.ranker.routes import ROUTES
from marsrank.versions.bundle import head_path
from marsrank_train import pipeline
from marsrank_train.export import export_graphs
from marsrank_train.models import head
from marsrank_train.models.din import Din


def textbook_logits(din: Din, events: Tensor, candidates: Tensor) -> Tensor:
    # The last part's weights are already in the first two, and so are zero.
    weight = torch.cat(
        [din.of_event.weight, din.of_candidate.weight, din.of_product.weight, 0 * din.of_event.weight], 1
    )
    product = events[:, None] * candidates[:, :, None]
    h, q = events[:, None].expand_as(product), candidates[:, :, None].expand_as(product)
    hidden = functional.linear(torch.cat([h, q, product, h - q], dim=-1), weight, din.of_event.bias)
    units = functional.leaky_relu(hidden, din.activation.weight.item()).flatten(0, 2)
    return (din.to_logit.weight @ units.T).reshape(events.shape[0], -1, events.shape[1])


def export_both(folder: Path, *parts: Any) -> None:
    export_graphs(folder, *parts)
    with (
        tempfile.TemporaryDirectory() as scratch,
        patch.object(Din, "logits", textbook_logits),
        patch.object(head, "with_bias", lambda signals, weights, bias: signals @ weights + bias),
    ):
        export_graphs(Path(scratch), *parts)
        for route in ROUTES:
            (folder / f"{route}.textbook.onnx").write_bytes(head_path(Path(scratch), route).read_bytes())


if __name__ == "__main__":
    with patch.object(pipeline, "export_graphs", export_both):
        main()
