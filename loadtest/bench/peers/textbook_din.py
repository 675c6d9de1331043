"""marsrank's command, except that it exports DIN's attention as the paper has it: one layer on [h, q, h ⊙ q, h - q].

marsrank's own form pays off over many candidates, and would slow down a peer that has one in each row.
"""

import torch
from torch import Tensor
from torch.nn import functional

from marsrank.cli.main import main
from marsrank_train.models.din import Din

own_logits = Din.logits


def textbook_logits(din: Din, events: Tensor, candidates: Tensor) -> Tensor:
    if not torch.onnx.is_in_onnx_export():
        return own_logits(din, events, candidates)
    # The last part's weights are already in the first two, and so are zero.
    weight = torch.cat(
        [din.of_event.weight, din.of_candidate.weight, din.of_product.weight, 0 * din.of_event.weight], 1
    )
    product = events[:, None] * candidates[:, :, None]
    h, q = events[:, None].expand_as(product), candidates[:, :, None].expand_as(product)
    hidden = functional.linear(torch.cat([h, q, product, h - q], dim=-1), weight, din.of_event.bias)
    units = functional.leaky_relu(hidden, din.activation.weight.item()).flatten(0, 2)
    return (din.to_logit.weight @ units.T).reshape(events.shape[0], -1, events.shape[1])


if __name__ == "__main__":
    Din.logits = textbook_logits
    main()
