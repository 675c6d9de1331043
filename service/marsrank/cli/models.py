"""`marsrank models`. Running services follow the pointer that these commands write."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from marsrank.cli.options import DEFAULT_MODELS, Models
from marsrank.cli.tables import figure, print_table
from marsrank.errors import MarsrankError

if TYPE_CHECKING:
    from marsrank.versions.quality import Quality

OFF = "off"
VersionOrOff = Annotated[str, Argument(help="A version, latest or off.")]


def list_(models: Models = DEFAULT_MODELS) -> None:
    """Show every version with its role and its quality."""
    from marsrank.events import format_time
    from marsrank.versions.bundle import read_card
    from marsrank.versions.pointer import Versions

    versions = Versions(models)
    pointer = versions.pointer()
    roles = {pointer.shadow: "shadow", pointer.canary: f"canary {pointer.canary_share:.0%}", pointer.active: "active"}
    rows, notes = [], []
    for name in versions.names():
        rows.append([name, roles.get(name, "")])
        try:
            card = read_card(models / name)
        except MarsrankError as error:
            notes.append(f"{name}: {error}")
            continue
        routes = f"{card.routes['sparse'].model}, {card.routes['dense'].model}"
        rows[-1] += [*_measures(card.quality), routes, format_time(card.trained_until_ms)[:16]]
        if card.quality is None:
            notes.append(f"{name}: an older marsrank gave it only {card.headline}; try `marsrank evaluate`.")
        elif card.quality.refusal:
            notes.append(f"{name}: {card.quality.refusal}")
    measures = ("NDCG@10", "best plain list", "hit rate", "coverage", "log loss")
    header = ("version", "role", *measures, "sparse, dense", "log until")
    print_table(f"{models}: each version on the newest part of its own log", header, rows)
    for note in notes:
        echo(note)


def promote(
    version: Annotated[str, Argument(help="A version, or latest.")],
    models: Models = DEFAULT_MODELS,
    force: Annotated[bool, Option("--force", help="Even if it is clearly worse than the plain lists.")] = False,
) -> None:
    """Verify a version and make it the active one."""
    from marsrank.versions.bundle import read_card
    from marsrank.versions.pointer import Versions

    version = _verified(models, version)
    if (quality := read_card(models / version).quality) and quality.refusal and not force:
        raise MarsrankError(f"{version} is not promoted. {quality.refusal} Pass --force to promote it all the same")
    with Versions(models).editing(first=version) as pointer:
        pointer.promote(version)
    echo(f"{version} is active")


def rollback(models: Models = DEFAULT_MODELS) -> None:
    """Go back to the version that was active before, and end any canary."""
    from marsrank.versions.pointer import Versions

    versions = Versions(models)
    with versions.editing() as pointer:
        while pointer.previous and pointer.previous[-1] not in {*versions.names()} - {pointer.active}:
            pointer.previous.pop()  # deleted since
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


def _measures(quality: "Quality | None") -> list[str]:
    log_loss = figure(quality.clicks[0].model.log_loss if quality and quality.clicks else None)
    if not quality or not quality.top:
        return [*"----", log_loss]
    top = quality.top[0]
    best = f"{figure(top.lists[top.best_list].ndcg)} ({top.best_list})"
    return [figure(top.model.ndcg), best, figure(top.model.hit_rate), figure(top.model.coverage), log_loss]
