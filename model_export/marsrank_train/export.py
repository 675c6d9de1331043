"""Exports a network to ONNX, and refuses a graph that disagrees with torch."""

import io
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from marsrank.errors import MarsrankError
from marsrank.ranker.featuriser import HISTORY_INPUTS, MASK, Inputs
from marsrank.versions.graph import ALPHA, ATTENTION, LAMBDA, SCORES, TIME_WEIGHTS, Graph
from marsrank_train.data.dataset import Batch
from marsrank_train.evaluation.calibration import Calibrator
from marsrank_train.models.network import Network

TOLERANCE = 1e-5
# Tensors of this size go in a file of their own, which workers map and share.
SHARED_FROM_BYTES = 1 << 20
OPSET = 18


class Served(nn.Module):
    """A network with its calibrator, as the graph's inputs and outputs."""

    def __init__(self, network: Network, calibrator: Calibrator, input_names: list[str]) -> None:
        super().__init__()
        self.network, self.calibrator, self.input_names = network, calibrator, input_names

    def outputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        output = self.network(inputs, inputs[MASK][:, None])
        outputs = {SCORES: torch.sigmoid(output.logits * self.calibrator.scale + self.calibrator.shift)}
        if decay := output.decay:
            outputs |= {LAMBDA: decay.rates, ALPHA: decay.mixing, TIME_WEIGHTS: decay.weights}
        if output.attention is not None:
            outputs[ATTENTION] = output.attention
        return outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.outputs(dict(zip(self.input_names, inputs, strict=True))).values())


def export(network: Network, calibrator: Calibrator, sample: Batch, model_events: int, path: Path) -> None:
    # Sizes above 1 that all differ, so that the tracer cannot mistake one axis for another.
    example = resample(sample, 2, min(3, model_events), 7)
    served = Served(network, calibrator, list(example)).eval()
    tensors = {name: torch.from_numpy(array) for name, array in example.items()}
    buffer = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracing exporter is ten times quicker than its successor. The parity check covers what it warns of.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            served,
            tuple(tensors.values()),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            input_names=list(example),
            output_names=list(served.outputs(tensors)),
            dynamic_axes={name: dict(enumerate(_axes(name))) for name in example},
            opset_version=OPSET,
        )
    model = onnx.load_from_string(buffer.getvalue())
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    location = path.with_suffix(".weights").name
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=SHARED_FROM_BYTES)
    check_parity(served, Graph(path), sample, model_events)


def check_parity(served: Served, graph: Graph, sample: Batch, model_events: int) -> None:
    """Compares with the path that training ran, for one user and for several."""
    name = served.network.name
    for input_name, shape in graph.input_shapes.items():
        if any(isinstance(size, int) for size in shape[: len(_axes(input_name))]):
            raise MarsrankError(f"export of {name} failed: the shape of {input_name} was frozen at {shape}")
    lengths = sorted({1, min(2, model_events), model_events}) if served.network.reads_history else [1]
    for length, (users, count) in product(lengths, ((1, 1), (4, 2), (3, 9), (1, 500))):
        inputs = resample(sample, users, length, count)
        with torch.no_grad():
            expected = served.outputs({key: torch.from_numpy(array) for key, array in inputs.items()})
        for output, actual in graph.run(inputs).items():
            wanted = expected[output].numpy()
            # Scores and α are at most 1; a rate can be thousands a day, and is compared relatively.
            error = np.abs(actual - wanted) / np.maximum(np.abs(wanted), 1)
            if actual.shape != wanted.shape or not error.max() <= TOLERANCE:
                raise MarsrankError(
                    f"export of {name} failed: ONNX Runtime's {output} differ from torch's by {error.max():.1e} "
                    f"at {length} events and {count} candidates"
                )


def resample(batch: Batch, users: int, length: int, count: int) -> Inputs:
    """Inputs of any size, made of real values. Each user has one event less than the one before."""
    random = np.random.default_rng(length * 1000 + count)
    inputs = {MASK: (np.arange(length) < length - np.arange(users)[:, None]).astype(np.float32)}
    for name, array in batch.inputs.items():
        if name in HISTORY_INPUTS:
            inputs[name] = np.sort(random.choice(array[batch.history_mask], (users, length)))
        elif name.startswith("item_"):
            inputs[name] = random.choice(array.reshape(-1, *array.shape[2:]), (users, length + count))
        else:
            inputs[name] = random.choice(array, users)
    return inputs


def _axes(input_name: str) -> list[str]:
    """The names of the leading axes, whose sizes vary."""
    if input_name in HISTORY_INPUTS:
        return ["users", "events"]
    return ["users", "items"] if input_name.startswith("item_") else ["users"]
