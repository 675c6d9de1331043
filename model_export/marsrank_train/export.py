"""Exports a network to ONNX, and refuses a graph that disagrees with torch."""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from marsrank.contract.errors import MarsrankError
from marsrank.contract.featuriser import HISTORY_INPUTS, Inputs
from marsrank.contract.graph import ALPHA, ATTENTION, LAMBDA, SCORES, TIME_WEIGHTS, Graph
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

    def outputs(self, inputs: dict[str, Tensor], mask: Tensor | None = None) -> dict[str, Tensor]:
        output = self.network(inputs, mask)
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
    example = resample(sample, min(3, model_events) if network.reads_history else 0, 5)
    served = Served(network, calibrator, list(example)).eval()
    tensors = {name: torch.from_numpy(array) for name, array in example.items()}
    axes = {name: {0: "events" if name in HISTORY_INPUTS else "items"} for name in example if _varies(name)}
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
            dynamic_axes=axes,
            opset_version=OPSET,
        )
    model = onnx.load_from_string(buffer.getvalue())
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    location = path.with_suffix(".weights").name
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=SHARED_FROM_BYTES)
    check_parity(served, Graph(path), sample, model_events)


def check_parity(served: Served, graph: Graph, sample: Batch, model_events: int) -> None:
    """Compares with the batched, masked path that training ran."""
    name = served.network.name
    for input_name, shape in graph.input_shapes.items():
        if _varies(input_name) and isinstance(shape[0], int):
            raise MarsrankError(f"export of {name} failed: the length of {input_name} was frozen at {shape[0]}")
    lengths = sorted({1, min(2, model_events), model_events}) if served.network.reads_history else [0]
    for length in lengths:
        for count in (1, 2, 7, 500):
            inputs = resample(sample, length, count)
            with torch.no_grad():
                batched = {key: torch.from_numpy(array)[None] for key, array in inputs.items()}
                expected = served.outputs(batched, torch.ones(1, 1, length, dtype=torch.bool) if length else None)
            for output, actual in graph.run(inputs).items():
                wanted = expected[output][0].numpy()
                # Scores and α are at most 1; a rate can be thousands a day, and is compared relatively.
                error = np.abs(actual - wanted) / np.maximum(np.abs(wanted), 1)
                if actual.shape != wanted.shape or not error.max() <= TOLERANCE:
                    raise MarsrankError(
                        f"export of {name} failed: ONNX Runtime's {output} differ from torch's by {error.max():.1e} "
                        f"at {length} events and {count} candidates"
                    )


def resample(batch: Batch, length: int, count: int) -> Inputs:
    """One user's inputs of any size, made of real values."""
    random = np.random.default_rng(length * 1000 + count)
    inputs = {}
    for name, array in batch.inputs.items():
        if name in HISTORY_INPUTS:
            inputs[name] = np.sort(random.choice(array[batch.history_mask], length))
        elif _varies(name):
            inputs[name] = random.choice(array.reshape(-1, *array.shape[2:]), length + count)
        else:
            inputs[name] = array[0]
    return inputs


def _varies(input_name: str) -> bool:
    return input_name in HISTORY_INPUTS or input_name.startswith("item_")
