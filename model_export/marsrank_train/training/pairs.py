"""Runs two pieces of work at once. They share no random numbers, so the number of cores changes no result."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from marsrank.cores import cores

First = TypeVar("First")
Second = TypeVar("Second")


def prepare_thread() -> None:
    # One operation is too small to spread over cores, and its sums would then depend on their number.
    torch.set_num_threads(1)
    # Without this, decayed weights and vanishing time weights make every product many times slower.
    torch.set_flush_denormal(True)


class Pairs(ThreadPoolExecutor):
    def __init__(self) -> None:
        super().__init__(2, initializer=prepare_thread)  # a piece of work may itself run a pair
        self._has_second_core = cores() > 1

    def run(self, first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
        if not self._has_second_core:
            return first(), second()
        other = self.submit(second)
        return first(), other.result()
