"""`marsrank run` and `demo`: train, import and serve in one command."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

from typer import Option, echo

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import reads_log
from marsrank.cli.options import DEFAULT_MODELS, Events, Given, Items, serves, trains, uses_store
from marsrank.cli.training import train_version, training_config
from marsrank.logs.options import ReadOptions

if TYPE_CHECKING:
    from marsrank.server.settings import Settings
    from marsrank_train.config import TrainConfig

NoServe = Annotated[bool, Option("--no-serve", help="Stop after the import.")]
DEMO_EPOCHS = 3
DEMO_FEATURES = {"item": {"title": "text", "price": "numeric"}}
DEMO_SHELVES = """\
# The service follows this file, so edit it and ask again.
[home]
top_k = 10
filter = { stock = { gt = 0 } }
fields = ["title", "price"]

[home.arms]
bestsellers = { share = 0.2, ranker = "trending" }
personal = { share = 0.8, variety = 0.3, because = true }

[product]
top_k = 6
max_per_category = 3
fields = ["title", "price"]

[again]
only_seen = true
fields = ["title", "price"]
"""


@reads_log
@serves
@uses_store
@trains
def run(
    events: Events,
    training: Given,
    store_options: Given,
    serving: Given,
    options: ReadOptions,
    items: Items = None,
    models: Annotated[Path, Option("--models", "--out", envvar="MARSRANK_MODELS")] = DEFAULT_MODELS,
) -> None:
    """Train on a log, import it and serve the new version, with a journal in ./journal."""
    config = training_config(training, options)
    predicted = options.positive_actions or tuple(config.positive_actions)
    negative_actions = ",".join(sorted(replace(options, positive_actions=predicted).rejecting_actions()))
    settings = _settings(Path("journal"), models=models, negative_actions=negative_actions, **store_options, **serving)
    max_events = settings.max_events if "max_events" in settings.chosen(**store_options) else None
    config = config.changed(stored_events=max_events, dense_from=settings.dense_from)
    _prepare(events, items, options, config, settings)
    _become_service(settings)


@serves
def demo(
    serving: Given,
    folder: Annotated[Path, Option(help="Where the demo keeps its log, models and store.")] = Path("marsrank-demo"),
    store: Annotated[str | None, Option(metavar="URL", help="Use this store, in the namespace `demo`.")] = None,
    users: Annotated[int, Option(min=50, help="How many users to generate.")] = 2500,
    no_serve: NoServe = False,
) -> None:
    """Generate a shop's log, train on it and serve it."""
    config = training_config({"path": None, "epochs": DEMO_EPOCHS, "features": DEMO_FEATURES}, ReadOptions())
    from marsrank.events import now_ms
    from marsrank.versions.shelves import SHELVES
    from marsrank_train.generated.shop import Shop

    folder.mkdir(parents=True, exist_ok=True)
    own_store = folder / "demo.db"
    url = store or f"sqlite:///{own_store}"
    settings = _settings(folder / "journal", models=folder / "models", store=url, namespace="demo", **serving)
    # Each run's log ends at its own present, and would add to the last one's.
    for stale in folder.glob(f"{own_store.name}*"):
        stale.unlink()
    shop = Shop(users=users).generate(until_ms=now_ms())
    events, items = shop.write(folder)
    echo(
        f"Generated a shop's log in {folder}: {len(shop.events):,} events of users whose interests fade at three speeds"
    )
    _prepare(events, items, ReadOptions(), config, settings)
    if not (shelves := settings.models / SHELVES).exists():
        shelves.write_text(DEMO_SHELVES, encoding="utf-8")
    if not no_serve:
        key = ' -H "Authorization: Bearer $MARSRANK_API_KEY"' if settings.api_key else ""
        body = '{"user_id": "u1", "shelf": "home"}'
        echo(f"\nTry:\n  curl {settings.url}/v1/recommend{key} -H 'Content-Type: application/json' -d '{body}'\n")
        _become_service(settings)


def _settings(default_journal: Path, **given: object) -> "Settings":
    """Finds a taken port or a bad store before minutes of training, not after."""
    from marsrank.server.process import bind
    from marsrank.server.settings import Settings

    settings = Settings.given(**given)
    bind(settings).close()
    settings.check_store()
    return replace(settings, journal=settings.journal or default_journal)


def _prepare(
    events: Path, items: Path | None, options: ReadOptions, config: "TrainConfig", settings: "Settings"
) -> None:
    from marsrank.cli.importing import import_log
    from marsrank.cli.models import promote
    from marsrank.versions.pointer import Versions
    from marsrank_train.pipeline import open_for_training, timeline_of

    with open_for_training(events, items, options, config) as log:
        version = train_version(lambda: timeline_of(log, config), config, settings.models)
        if version is None:
            sys.exit()
        import_log(log, settings)
    # A first version is active already. A later one that is clearly worse than the simple lists is refused.
    if Versions(settings.models).pointer().active != version:
        promote(version, settings.models)


def _become_service(settings: "Settings") -> NoReturn:
    """A fresh process leaves torch and the training data behind."""
    sys.stdout.flush()
    os.execve(sys.executable, [sys.executable, "-P", "-m", "marsrank", "serve"], os.environ | settings.as_environment())


COMMANDS: Commands = {"demo": demo, "run": run}
