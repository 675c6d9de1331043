"""`marsrank consume`, which needs the `kafka` extra."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import NegativeActions, negative_actions_of
from marsrank.cli.options import Given, uses_store
from marsrank.consumer.settings import Subscription
from marsrank.errors import MarsrankError
from marsrank.server.settings import Settings
from marsrank.store.settings import StoreSettings


@uses_store
def consume(
    url: Annotated[str, Argument(help="kafka://HOST:PORT/TOPIC. Several brokers or topics are parted by commas.")],
    store_options: Given,
    group: Annotated[str | None, Option(help="The consumer group. Default: the store's namespace.")] = None,
    kafka_config: Annotated[
        Path | None, Option(envvar="MARSRANK_KAFKA_CONFIG", help="A file of client properties, for TLS and SASL.")
    ] = None,
    rejected: Annotated[Path, Option(help="Where bad messages are set aside.")] = Path("marsrank-rejected.jsonl"),
    journal: Annotated[Path | None, Option(envvar="MARSRANK_JOURNAL", help="Record the events in this folder.")] = None,
    journal_max_mb: Annotated[
        float, Option(envvar="MARSRANK_JOURNAL_MAX_MB", min=0.001, help="Beyond this size the oldest records go.")
    ] = Settings.journal_max_mb,
    metrics_port: Annotated[int | None, Option(min=1, max=65535, help="Serve /metrics on this port.")] = None,
    metrics_host: Annotated[str, Option(help="The address to serve /metrics on.")] = "127.0.0.1",
    negative_actions: NegativeActions = None,
) -> None:
    """Read events and item changes from Kafka into the store, until it is stopped."""
    if not find_spec("confluent_kafka"):
        raise MarsrankError("this needs a Kafka client: install marsrank with its extra, as in pip install '.[kafka]'")
    import logging

    import uvloop

    from marsrank.consumer import consuming

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    settings = StoreSettings.given(**store_options)
    subscription = Subscription.of(url, settings.namespace, group, kafka_config)
    settings.check_store(may_be_down=True)
    metrics_address = (metrics_host, metrics_port) if metrics_port else None
    uvloop.run(
        consuming.consume(
            subscription,
            settings,
            rejected,
            journal,
            journal_max_mb,
            metrics_address,
            negative_actions_of(negative_actions),
        )
    )


COMMANDS: Commands = {"consume": consume}
