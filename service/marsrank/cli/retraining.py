"""`marsrank retrain`, which needs the `train` extra."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, echo

from marsrank.cli.groups import Commands
from marsrank.cli.log_options import reads_log
from marsrank.cli.options import DEFAULT_MODELS, Given, Items, Models, trains, uses_store
from marsrank.cli.tables import print_tables
from marsrank.cli.training import print_version, start_training
from marsrank.errors import MarsrankError
from marsrank.logs.options import ReadOptions

if TYPE_CHECKING:
    from marsrank.evaluation.timeline import Timeline
    from marsrank.gathering.gather import Sources
    from marsrank.versions.card import ModelCard
    from marsrank.versions.pointer import Versions
    from marsrank_train.config import TrainConfig

DEFAULT_JOURNAL = Path("journal")
# Below these shares, of the rows that have a feature and of the active version's events, something is likely missing.
FEW_VALUES = FEW_EVENTS = 0.5


@reads_log
@uses_store
@trains
def retrain(
    training: Given,
    store_options: Given,
    options: ReadOptions,
    events: Annotated[Path | None, Argument(help="A log to join with the store and the journal.")] = None,
    items: Items = None,
    models: Models = DEFAULT_MODELS,
    journal: Annotated[
        Path | None, Option(envvar="MARSRANK_JOURNAL", help="The service's journal. Default ./journal, if it exists.")
    ] = None,
    promote: Annotated[
        bool, Option("--promote", help="Make it active if it is no worse on rows that neither version has seen.")
    ] = False,
    keep: Annotated[
        int | None, Option(min=1, metavar="N", help="Remove all but the newest N versions and those that are in use.")
    ] = None,
    fail_if_worse: Annotated[
        bool, Option("--fail-if-worse", help="Exit with 1 if it is found worse than the active version.")
    ] = False,
) -> None:
    """Train the next version from the store and the journal, with the active version's settings."""
    start_training()
    from marsrank.gathering.gather import Sources
    from marsrank.store.settings import StoreSettings
    from marsrank.versions.bundle import read_card
    from marsrank.versions.pointer import Versions
    from marsrank.versions.pruning import prune
    from marsrank_train.retraining import settings_of, train_successor

    if items and not events:
        raise MarsrankError("--items needs a log beside it; with none, the items are those of the store")
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise MarsrankError("retrain runs in one process, since each would read a live store at another moment")
    versions, settings = Versions(models), StoreSettings.given(**store_options)
    active = versions.path("active")
    changes: Given = dict(training, positive_actions=list(options.positive_actions) or None)
    earlier, config = read_card(active), settings_of(active, changes.pop("path")).changed(**changes)
    echo(f"Settings: those of {active.name}. Store: {settings.check_store()} (namespace {settings.namespace})")
    journal = journal or (DEFAULT_JOURNAL if DEFAULT_JOURNAL.is_dir() else None)
    options = replace(options, positive_actions=tuple(config.positive_actions))
    timeline, lacking = _read(Sources(settings, journal, events, items, options), config, earlier)

    version = train_successor(timeline, config, versions, active, lacking)
    assert version
    card = print_version(models / version)
    _print_comparison(version, card)
    objection = _objection(card, earlier, lacking)
    if promote:
        _promote(versions, version, active.name, objection)
    else:
        echo(f"{active.name} stays active until: marsrank models promote {version} --models {models}")
    if keep and (removed := prune(versions, keep)):
        echo(f"Removed {', '.join(removed)}")
    if fail_if_worse and card.succession and card.succession.is_worse:
        raise Exit(1)


def _read(sources: "Sources", config: "TrainConfig", earlier: "ModelCard") -> "tuple[Timeline, list[str]]":
    """Also gives the declared features that no source has a value for."""
    from marsrank.evaluation.timeline import load_timeline
    from marsrank.gathering.gather import gather
    from marsrank.logs.checks import check_trainable
    from marsrank.logs.inputs import name_of
    from marsrank_train.retraining import predicts_clicks

    kinds = config.features.kinds
    with gather(sources, kinds, predicts_clicks(config, earlier)) as gathered:
        echo("\n".join(gathered.account))
        check_trainable(gathered.db, config.positive_actions, {})
        warnings, shares = list(gathered.warnings), {name: gathered.share_with(name) for name in kinds}
        timeline = load_timeline(gathered.db, kinds, config.features.item, config.positive_actions)
    for name, share in shares.items():
        if share < FEW_VALUES:
            rows = f"Only {share:.1%} of the rows have" if share else "No row has"
            fix = "Post it with the items" if name in config.features.item else "Send it with requests that events cite"
            warnings.append(f"{rows} a value for the declared feature {name!r}. {fix}, or give a log that has it.")
    if len(timeline.events) < FEW_EVENTS * earlier.events:
        warnings.append(
            f"There are {len(timeline.events):,} events, and the active version learned from {earlier.events:,}."
            " Import that log, or give it here."
        )
    for warning in warnings:
        echo(f"Warning: {warning}")
    beside = ["the journal"] * bool(sources.journal) + ([name_of(sources.events)] if sources.events else [])
    timeline = replace(timeline, source=" and ".join(["the store", *beside]))
    return timeline, [name for name, share in shares.items() if not share]


def _print_comparison(version: str, card: "ModelCard") -> None:
    from marsrank.evaluation.tables import comparison_table

    assert card.succession
    if card.succession.comparison.rows:
        print_tables([comparison_table(card.succession.comparison, version, card.succession.against)])
    echo(card.succession.sentence(version))


def _objection(card: "ModelCard", earlier: "ModelCard", lacking: list[str]) -> str | None:
    """Why the new version must not become active by itself."""
    assert card.succession and card.quality
    # Here and for the labels, the compared rows cannot show all that would be lost.
    if lost := [name for name in lacking if name in earlier.learned_features]:
        return f"it could not learn from {', '.join(lost)}"
    status = card.succession.comparison.status
    if status == "too_little":
        return "too few rows are new to both versions to tell whether it is worse"
    if status == "worse":
        return "it is worse"
    if earlier.labelled and not card.labelled:
        return "the active version's scores are click rates, and there are too few labelled rows to keep them so"
    if card.quality.refusal and status != "better" and not (earlier.quality and earlier.quality.refusal):
        return "it is clearly worse than a plain list"
    return None


def _promote(versions: "Versions", version: str, against: str, objection: str | None) -> None:
    from marsrank.versions.loading import load_ranker

    load_ranker(versions.path(version))  # verifies it
    with versions.editing() as pointer:
        if pointer.active != against:
            objection = f"it was compared with {against}, and {pointer.active} has become active since"
        if not objection:
            pointer.promote(version)
    echo(
        f"{version} is not promoted: {objection}. {pointer.active} stays active"
        if objection
        else f"{version} is active"
    )


COMMANDS: Commands = {"retrain": retrain}
