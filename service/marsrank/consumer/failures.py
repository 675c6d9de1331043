"""Tells a few bad messages from a topic that cannot be read, which must not be committed away."""

import time
from dataclasses import dataclass

from confluent_kafka import Message

from marsrank.consumer.formats import format_of
from marsrank.errors import MarsrankError

# So many bad messages with no good one stop the consumer: on a topic that has never been read, and on any other.
MOST_AT_FIRST, MOST_IN_A_ROW = 3, 100
# Good messages may be on their way, from further on or from another partition.
PATIENCE_S = 5.0


@dataclass
class _Run:
    count: int = 0
    stop_at: float = float("inf")


class Failures:
    def __init__(self) -> None:
        self.readable: set[str] = set()  # topics that have had a good message, or a commit
        self._runs: dict[str, _Run] = {}
        self._examples: dict[str, tuple[bytes, str]] = {}

    def note(self, topic: str, good: int, bad: list[tuple[Message, str]]) -> None:
        if good:
            self.readable.add(topic)
            self._runs.pop(topic, None)
        # An empty message is a tombstone, which has no format.
        elif failed := [(value, cause) for message, cause in bad if (value := message.value())]:
            run, self._examples[topic] = self._runs.setdefault(topic, _Run()), failed[-1]
            run.count += len(failed)
            if run.count >= (MOST_IN_A_ROW if topic in self.readable else MOST_AT_FIRST):
                run.stop_at = min(run.stop_at, time.monotonic() + PATIENCE_S)

    def may_commit(self, topic: str) -> bool:
        return topic in self.readable and self._runs.get(topic, _Run()).count < MOST_IN_A_ROW

    def check(self) -> None:
        for topic, run in self._runs.items():
            if time.monotonic() > run.stop_at:
                value, cause = self._examples[topic]
                raise MarsrankError(
                    f"cannot read the topic {topic}: its last {run.count:,} messages all failed, so committing has "
                    f"stopped. They are {format_of(value)}, and each must be an event or an item in JSON. "
                    f"The last one's cause: {cause:.200}"
                )
