"""An exported graph in ONNX Runtime."""

import os
from pathlib import Path
from typing import Any

from marsrank.errors import MarsrankError
from marsrank.ranker.model.model import Inputs

# Only an explanation needs these outputs.
EXPLAINING = ("time_weights", "attention")


class Graph:
    def __init__(self, path: Path) -> None:
        # ONNX Runtime reads this once, on import, and otherwise calls home.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # By default it spins a thread for each core of the host. Workers are the way to use more cores.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        # It would keep a plan for every pair of history length and candidate count that it ever sees.
        options.enable_mem_pattern = False
        try:
            self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its errors share no other base class
            raise MarsrankError(f"ONNX Runtime cannot load {path}: {error}") from None
        self.input_shapes: dict[str, list[Any]] = {arg.name: arg.shape for arg in self._session.get_inputs()}
        self.input_names = list(self.input_shapes)
        self.outputs: list[str] = [arg.name for arg in self._session.get_outputs()]
        self._usual_outputs = [name for name in self.outputs if name not in EXPLAINING]

    def run(self, inputs: Inputs, explain: bool = False) -> dict[str, Any]:
        names = self.outputs if explain else self._usual_outputs
        feed = {name: inputs[name] for name in self.input_names}
        return dict(zip(names, self._session.run(names, feed), strict=True))
