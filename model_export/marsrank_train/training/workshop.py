"""Fits several networks to one log, side by side."""

import ctypes
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

import torch
from rich.console import Console
from rich.progress import Progress

from marsrank_train.config import TrainConfig
from marsrank_train.data.dataset import Dataset
from marsrank_train.data.split import split_examples
from marsrank_train.models.network import build_network
from marsrank_train.training.blueprints import draw_blueprint
from marsrank_train.training.team import Team
from marsrank_train.training.trainer import Fit, Trainer


class TrainingRun:
    def __init__(self, dataset: Dataset, config: TrainConfig, team: Team) -> None:
        self.dataset, self._team = dataset, team
        self.split = split_examples(dataset, config)
        known_at_split = dataset.horizon(self.split.at_ms).item_index
        self.validation = list(dataset.evaluation_batches(self.split.validation, known_at_split))
        self.blueprint = draw_blueprint(dataset, self.split.train, config)
        self._building = threading.Lock()

    def fit(self, jobs: Sequence[tuple[str, TrainConfig]]) -> Iterator[tuple[int, Fit]]:
        """Yields each job's number and its fit, as they finish.

        Steps are too small to spread over cores, so each network gets one. That also makes a seed's result the same
        on any number of cores.
        """
        torch.set_num_threads(1)
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        console, cancelled = Console(stderr=True), threading.Event()
        is_quiet = self._team.rank > 0
        with (
            Progress(console=console, transient=True, disable=is_quiet or not console.is_terminal) as progress,
            ThreadPoolExecutor(1 if self._team.size > 1 else cores) as pool,
        ):
            numbers = {pool.submit(self._fit_one, *job, progress, cancelled): n for n, job in enumerate(jobs)}
            try:
                for future in as_completed(numbers):
                    fit = future.result()
                    if not is_quiet:
                        console.print(f"Trained {fit.final.name}: best after epoch {fit.epochs}", highlight=False)
                    yield numbers.pop(future), fit
            finally:
                cancelled.set()
                pool.shutdown(cancel_futures=True)
        # glibc keeps what those threads freed for them alone, which on a large log is hundreds of megabytes.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

    def _fit_one(self, name: str, config: TrainConfig, progress: Progress, cancelled: threading.Event) -> Fit:
        # Torch's generator is global. After the initial weights, all randomness comes from the trainer's own.
        with self._building:
            torch.manual_seed(config.seed)
            network = build_network(name, replace(self.blueprint, config=config))
        return Trainer(self.dataset, self.split, self.validation, config, self._team, progress, cancelled).fit(network)
