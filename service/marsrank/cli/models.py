"""`marsrank models`. Running services follow the pointer that these commands write."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from marsrank.cli.options import DEFAULT_MODELS, Models
from marsrank.cli.tables import figure, print_table

OFF = "off"
VersionOrOff = Annotated[str, Argument(help="A version, latest or off.")]


def list_(models: Models = DEFAULT_MODELS) -> None:
    """Show every version with its role and its metrics."""
    from marsrank.errors import MarsrankError
    from marsrank.events import format_time
    from marsrank.versions.bundle import read_card
    from marsrank.versions.pointer import Versions

    versions = Versions(models)
    pointer = versions.pointer()
    roles = {pointer.shadow: "shadow", pointer.canary: f"canary {pointer.canary_share:.0%}", pointer.active: "active"}
    rows = []
    for name in versions.names():
        try:
            card = read_card(models / name)
        except MarsrankError as error:
            rows.append([name, roles.get(name, ""), str(error)])
            continue
        warm = card.metrics[0]
        measures = map(figure, (warm.model.gauc, warm.model.auc, warm.model.log_loss, warm.popularity.gauc))
        routes = f"{card.routes['sparse'].model}, {card.routes['dense'].model}"
        kind = "clicks" if card.labelled else "sampled"
        rows.append([name, roles.get(name, ""), routes, format_time(card.trained_until_ms)[:16], kind, *measures])
    header = ("version", "role", "sparse, dense", "log until", "labels", "GAUC", "AUC", "log loss", "popularity\nGAUC")
    print_table(f"{models}: each version on the newest part of its own log", header, rows)


def promote(version: Annotated[str, Argument(help="A version, or latest.")], models: Models = DEFAULT_MODELS) -> None:
    """Verify a version and make it the active one."""
    from marsrank.versions.pointer import Versions

    version = _verified(models, version)
    with Versions(models).editing(first=version) as pointer:
        pointer.promote(version)
    echo(f"{version} is active")


def rollback(models: Models = DEFAULT_MODELS) -> None:
    """Go back to the version that was active before, and end any canary."""
    from marsrank.errors import MarsrankError
    from marsrank.versions.pointer import Versions

    with Versions(models).editing() as pointer:
        if not pointer.previous:
            hint = "; `marsrank models canary off` ends the canary" if pointer.canary else ""
            raise MarsrankError(f"no version was active before {pointer.active}{hint}")
        pointer.active = _verified(models, pointer.previous.pop())
        pointer.end_trial(pointer.canary)
        pointer.end_trial(pointer.active)
    echo(f"{pointer.active} is active")


def canary(
    version: VersionOrOff,
    share: Annotated[float, Option(min=0, max=1, help="The share of users that it serves.")] = 0.05,
    models: Models = DEFAULT_MODELS,
) -> None:
    """Give a version a fixed share of the users."""
    chosen = _assign(models, version, "canary", canary_share=0.0 if version == OFF else share)
    echo(f"{chosen} serves {share:.1%} of users" if chosen else "No canary serves")


def shadow(version: VersionOrOff, models: Models = DEFAULT_MODELS) -> None:
    """Have a version score copies of the requests, for the metrics and the journal only."""
    chosen = _assign(models, version, "shadow")
    echo(f"{chosen} is the shadow" if chosen else "No shadow runs")


def _assign(models: Path, version: str, role: str, **more: float) -> str | None:
    from marsrank.errors import MarsrankError
    from marsrank.versions.pointer import Versions

    chosen = None if version == OFF else _verified(models, version)
    with Versions(models).editing() as pointer:
        if chosen == pointer.active:
            raise MarsrankError(f"{chosen} is the active version, so it cannot be the {role}")
        pointer.end_trial(chosen)
        for name, value in {role: chosen, **more}.items():
            setattr(pointer, name, value)
    return chosen


def _verified(models: Path, version: str) -> str:
    from marsrank.versions.loading import load_ranker
    from marsrank.versions.pointer import Versions

    return load_ranker(Versions(models).path(version)).model.version
