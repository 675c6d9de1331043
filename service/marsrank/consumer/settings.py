"""The settings of `marsrank consume`, and the Kafka client's properties that follow from them."""

import re
from dataclasses import dataclass
from pathlib import Path

from marsrank.errors import MarsrankError

URL = re.compile(r"kafka://(?P<brokers>[^/@\s]+)/(?P<topics>[\w.-]+(?:,[\w.-]+)*)", re.ASCII)
# An offset is committed in the background, but only once the consumer has marked it as stored.
FIXED_PROPERTIES = {"enable.auto.commit": "true", "enable.auto.offset.store": "false", "enable.partition.eof": "false"}
DEFAULT_PROPERTIES = {
    "client.id": "marsrank",
    "auto.offset.reset": "earliest",
    "auto.commit.interval.ms": "1000",
    "fetch.queue.backoff.ms": "50",  # the default of a second would leave a backlog unread for that long
}


@dataclass(frozen=True, repr=False)
class Subscription:
    topics: list[str]
    properties: dict[str, str]  # librdkafka's; they may hold a password

    @classmethod
    def of(cls, url: str, default_group: str, group: str | None, config: Path | None) -> "Subscription":
        if not (parts := URL.fullmatch(url)):
            raise MarsrankError("give the topic as kafka://HOST:PORT/TOPIC, and a login in a file with --kafka-config")
        properties = DEFAULT_PROPERTIES | {"group.id": default_group} | (_read_properties(config) if config else {})
        properties |= (
            FIXED_PROPERTIES | {"bootstrap.servers": parts["brokers"]} | ({"group.id": group} if group else {})
        )
        return cls(parts["topics"].split(","), properties)


def _read_properties(path: Path) -> dict[str, str]:
    properties = {}
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        name, equals, value = map(str.strip, line.partition("="))
        if not line.strip() or name.startswith("#"):
            continue
        if not equals:
            raise MarsrankError(f"{path}, line {number}: is not NAME=VALUE")
        properties[name] = value
    return properties
