"""What training minimises."""

import torch
from torch import Tensor
from torch.nn import functional

from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Batch
from marsrank_train.models.network import Network, Output

# A softmax ranks better, but leaves each user's level free. This much log loss keeps all users on one scale.
LOG_LOSS_SHARE = 0.2


def loss_of(network: Network, output: Output, batch: Batch, labelled: bool, config: TrainConfig) -> Tensor:
    logits = output.logits
    labels, real = (torch.from_numpy(array).to(logits.device) for array in (batch.labels, batch.real))
    loss = (functional.binary_cross_entropy_with_logits(logits, labels, reduction="none") * real).sum() / len(logits)
    if not labelled:
        of_positive = torch.log_softmax(logits.masked_fill(~real, -1e30), dim=-1)[:, 0]
        loss = LOG_LOSS_SHARE * loss - (1 - LOG_LOSS_SHARE) * of_positive.mean()
    if network.mars and output.decay and config.mars.diversity:
        loss = loss - config.mars.diversity * network.mars.diversity(output.decay.rates)
    return loss
