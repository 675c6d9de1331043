"""Trains marsrank for a few steps. Its last line is the CPU time of the fit, and that of the whole process.

The fit is what a peer's `fit` covers. The process also imports torch, reads the log, exports and measures the model.
"""

import sys
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

from marsrank.logs.options import ReadOptions
from marsrank_train import pipeline
from marsrank_train.config import TrainConfig
from marsrank_train.training.run import TrainingRun


class TimedRun(TrainingRun):
    seconds = 0.0

    def __init__(self, *arguments: Any) -> None:
        self._start = time.process_time()
        super().__init__(*arguments)

    def fit(self) -> Any:
        routes = super().fit()
        TimedRun.seconds = time.process_time() - self._start
        return routes


if __name__ == "__main__":
    steps, out, events, *items = sys.argv[1:]
    config = TrainConfig(epochs=1, max_steps=int(steps), final_epochs=0)
    with patch.object(pipeline, "TrainingRun", TimedRun):
        pipeline.train(Path(events), Path(*items) if items else None, Path(out), config, ReadOptions())
    print(TimedRun.seconds, time.process_time())
