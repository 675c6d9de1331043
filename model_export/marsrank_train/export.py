"""Exports the graphs to ONNX, and refuses one that disagrees with torch."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from marsrank.errors import MarsrankError
from marsrank.ranker.model.features import FeatureGroup
from marsrank.ranker.routes import Route
from marsrank.versions.bundle import ITEM_GRAPH, head_path, user_graph_path
from marsrank.versions.graph import Graph
from marsrank_train.models.encoders import ItemEncoder
from marsrank_train.models.head import MATCH
from marsrank_train.models.layers import Tensors, with_ones
from marsrank_train.models.network import SequenceNetwork
from marsrank_train.models.spec import ModelSpec
from marsrank_train.training.heads import Fitted

TOLERANCE = 1e-5
OPSET = 18
# The names of each input's leading axes, whose sizes vary.
AXES = {
    **dict.fromkeys(("events", "ages_days", "mask", "actions", "states"), ("users", "events")),
    **dict.fromkeys(("signals", "candidates"), ("users", "candidates")),
    **dict.fromkeys(("embeddings", "item_tokens", "item_numbers"), ("candidates",)),
}


class Served(nn.Module):
    """A graph. It takes those of the inputs that it needs, and gives named outputs."""

    def __init__(self, *parts: nn.Module | None) -> None:
        super().__init__()
        self.parts, self.input_names = nn.ModuleList(filter(None, parts)), list[str]()

    def outputs(self, inputs: Tensors) -> Tensors:
        raise NotImplementedError

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.outputs(dict(zip(self.input_names, inputs, strict=True))).values())


class ItemGraph(Served):
    def __init__(self, items: ItemEncoder, routes: Mapping[Route, Fitted]) -> None:
        super().__init__(items, *(fitted.head for fitted in routes.values()))
        self.items, self.routes = items, routes

    def outputs(self, inputs: Tensors) -> Tensors:
        facts = self.items.facts(inputs["embeddings"], inputs)
        terms = {
            f"{route}_terms": with_ones(torch.cat([facts, fitted.head.item_terms(inputs)], dim=-1))
            for route, fitted in self.routes.items()
        }
        return {"vectors": self.items(inputs["embeddings"], inputs)} | terms


class UserGraph(Served):
    def __init__(self, network: SequenceNetwork | None, fitted: Fitted) -> None:
        super().__init__(network, fitted.head)
        self.network, self.head = network, fitted.head

    def outputs(self, inputs: Tensors) -> Tensors:
        outputs = {"user_terms": self.head.user_terms(inputs)}
        if self.network is None:
            return outputs
        reading = self.network(inputs)
        outputs |= {"interest": reading.interest.vector.squeeze(1), "link_weights": reading.link_weights()}
        if reading.decay:
            outputs |= {"lambda": reading.decay.rates.squeeze(1), "alpha": reading.decay.mixing.squeeze(1)}
        if self.network.backbone.attends:
            outputs["states"] = reading.interest.states.clone()
        elif reading.interest.attention is not None:
            outputs["attention"] = reading.interest.attention
        return outputs


class HeadGraph(Served):
    def __init__(self, network: SequenceNetwork | None, fitted: Fitted) -> None:
        super().__init__(network, fitted.head)
        self.backbone = network.backbone if network and network.backbone.attends else None
        self.head, self.calibrator = fitted.head, fitted.calibrator

    def outputs(self, inputs: Tensors) -> Tensors:
        signals, outputs = inputs["signals"], {}
        if self.backbone:
            match = self.backbone.match(inputs["states"], inputs["mask"].unsqueeze(1), inputs["candidates"])
            column = torch.eye(self.head.width + 1, device=signals.device)[None, self.head.signal_count + MATCH]
            signals = signals + match.values.unsqueeze(-1) @ column
            outputs = {} if match.attention is None else {"attention": match.attention}
        logits = self.head(signals, inputs["user_terms"])
        # ONNX Runtime's own sigmoid rounds small scores to steps of 6e-8, which would tie most of a catalogue.
        odds_against = torch.exp((logits * -self.calibrator.scale - self.calibrator.shift).clamp(max=80))
        return {"scores": torch.reciprocal(1 + odds_against)} | outputs


def export_graphs(
    folder: Path,
    spec: ModelSpec,
    items: ItemEncoder,
    networks: Mapping[Route, SequenceNetwork],
    routes: Mapping[Route, Fitted],
) -> None:
    device, longest = items.ids.weight.device, spec.featuriser.model_events

    def given(users: int, events: int, candidates: int) -> Tensors:
        return {name: array.to(device) for name, array in made_up_inputs(spec, users, events, candidates).items()}

    export(ItemGraph(items, routes), given, longest, folder / ITEM_GRAPH)
    exported: dict[tuple[object, ...], Route] = {}
    for route, fitted in routes.items():
        users = UserGraph(networks.get(route), fitted)
        if (twin := exported.setdefault((networks.get(route), fitted.head), route)) != route:
            user_graph_path(folder, route).write_bytes(user_graph_path(folder, twin).read_bytes())
        else:
            export(users, given, longest, user_graph_path(folder, route))

        def for_head(*sizes: int, users: UserGraph = users) -> Tensors:
            inputs = given(*sizes)
            signals = torch.rand(sizes[0], sizes[2], users.head.width, generator=torch.Generator().manual_seed(0))
            return inputs | users.outputs(inputs) | {"signals": with_ones(signals).to(device)}

        export(HeadGraph(networks.get(route), fitted), for_head, longest, head_path(folder, route))


@torch.no_grad()
def export(served: Served, given: Callable[[int, int, int], Tensors], longest: int, path: Path) -> None:
    """`given` makes inputs for a number of users, events and candidates."""
    # Sizes above 1 that all differ, so that the tracer cannot mistake one axis for another.
    example, buffer = given(2, min(3, longest), 7), io.BytesIO()
    output_names = list(served.eval().outputs(example))
    served.input_names = [name for name in example if name not in output_names]
    with warnings.catch_warnings():
        # The tracing exporter is ten times quicker than its successor. The parity check covers what it warns of.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            served,
            tuple(example[name] for name in served.input_names),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            input_names=served.input_names,
            output_names=output_names,
            dynamic_axes={name: dict(enumerate(AXES.get(name, ("users",)))) for name in served.input_names},
            opset_version=OPSET,
        )
    model = onnx.load_from_string(buffer.getvalue())
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    onnx.save(model, path)
    check_parity(served, Graph(path), given, longest, path.name)


def check_parity(
    served: Served, graph: Graph, given: Callable[[int, int, int], Tensors], longest: int, name: str
) -> None:
    """Compares with the path that training ran, for one user and for several."""
    for input_name, shape in graph.input_shapes.items():
        if any(isinstance(size, int) for size in shape[: len(AXES.get(input_name, ("users",)))]):
            raise MarsrankError(f"export of {name} failed: the shape of {input_name} was frozen at {shape}")
    for users, events, candidates in _sizes(longest):
        inputs = given(users, events, candidates)
        expected = served.outputs(inputs)
        for output, actual in graph.run({key: one.cpu().numpy() for key, one in inputs.items()}, explain=True).items():
            wanted = expected[output].cpu().numpy()
            # Scores and α are at most 1. A rate can be thousands a day, and is compared with the largest of its kind.
            error = (
                np.abs(actual - wanted).max() / max(np.abs(wanted).max(), 1) if actual.shape == wanted.shape else np.inf
            )
            if not error <= TOLERANCE:
                raise MarsrankError(
                    f"export of {name} failed: ONNX Runtime's {output} differ from torch's by {error:.1e} "
                    f"at {events} events and {candidates} candidates"
                )


def made_up_inputs(spec: ModelSpec, users: int, events: int, candidates: int) -> Tensors:
    """Inputs of any size. Each user has one event less than the one before."""
    random, featuriser = np.random.default_rng(events * 1000 + candidates), spec.featuriser

    def vectors(*shape: int) -> np.ndarray:
        return random.standard_normal((*shape, spec.width), np.float32) * np.float32(spec.width**-0.5)

    def features(name: str, group: FeatureGroup, rows: int) -> dict[str, np.ndarray]:
        return {
            f"{name}_tokens": random.integers(group.token_count, size=(rows, group.token_slots), dtype=np.int32),
            f"{name}_numbers": random.random((rows, group.number_slots), np.float32),
        }

    inputs: dict[str, np.ndarray] = {
        "events": vectors(users, events),
        "ages_days": np.sort(random.choice(spec.ages_days, (users, events))),
        "mask": (np.arange(events) < events - np.arange(users)[:, None]).astype(np.float32),
        "actions": random.integers(len(featuriser.actions) + 1, size=(users, events), dtype=np.int32),
        "user_signals": random.random((users, len(featuriser.user_signals)), np.float32),
        "candidates": vectors(users, candidates),
        "embeddings": vectors(candidates) * (np.arange(candidates) % 2 == 0)[:, None],
    }
    inputs |= features("item", featuriser.item, candidates)
    inputs |= features("user", featuriser.user, users) | features("context", featuriser.context, users)
    return {name: torch.as_tensor(array) for name, array in inputs.items() if array.size}


def _sizes(longest: int) -> Iterator[tuple[int, int, int]]:
    for events, (users, candidates) in product(
        sorted({1, min(2, longest), longest}), ((1, 1), (4, 2), (3, 9), (1, 500))
    ):
        yield users, events, candidates
