"""`marsrank models`. Running services follow the pointer that these commands write."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from marsrank.cli.options import DEFAULT_MODELS, Models
from marsrank.cli.tables import figure, print_table
from marsrank.errors import MarsrankError

if TYPE_CHECKING:
    from marsrank.versions.quality import Quality, Succession

OFF = "off"
TOO_FEW = "too few rows"
VersionOrOff = Annotated[str, Argument(help="A version, latest or off.")]


def list_(models: Models = DEFAULT_MODELS) -> None:
    """Show every version with its role, and how it did against others on the same rows."""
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
        rows[-1] += [_beside_lists(card.quality), _beside_earlier(card.succession), routes, f"{card.events:,}"]
        rows[-1].append(format_time(card.trained_until_ms)[:16])
        if card.quality is None:
            notes.append(f"{name}: an older marsrank gave it only {card.headline}; try `marsrank evaluate`.")
        elif card.quality.refusal:
            notes.append(f"{name}: {card.quality.refusal}")
    header = (
        "version",
        "role",
        "NDCG@10 beside plain lists",
        "beside a version",
        "sparse, dense",
        "events",
        "log until",
    )
    # Each version was measured on other rows, so its own figures would invite a comparison that means nothing.
    note = "Each cell compares on the same rows. For any two versions: marsrank evaluate LOG --version A --against B"
    print_table(str(models), header, rows, note)
    for note in notes:
        echo(note)


def promote(
    version: Annotated[str, Argument(help="A version, or latest.")],
    models: Models = DEFAULT_MODELS,
    force: Annotated[bool, Option("--force", help="Even if it was found clearly worse.")] = False,
) -> None:
    """Verify a version and make it the active one."""
    from marsrank.versions.bundle import read_card
    from marsrank.versions.pointer import Versions

    version = _verified(models, version)
    card = read_card(models / version)
    with Versions(models).editing(first=version) as pointer:
        compared = card.succession if card.succession and card.succession.against == pointer.active else None
        refusal = card.quality.refusal if card.quality else None
        if compared and compared.is_worse:
            refusal = compared.sentence(version)
        if refusal and not force:
            raise MarsrankError(f"{version} is not promoted. {refusal} Pass --force to promote it all the same")
        earlier = pointer.active
        pointer.promote(version)
    if earlier != version:
        echo(compared.sentence(version) if compared else f"{version} was not compared with {earlier} on the same rows.")
        with suppress(MarsrankError):  # the earlier version may be damaged or gone
            had = read_card(models / earlier).learned_features
            if lost := [name for name in had if name not in card.learned_features]:
                echo(f"Warning: {version} lacks features that {earlier} reads: {', '.join(lost)}.")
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


def _beside_lists(quality: "Quality | None") -> str:
    from marsrank.evaluation.verdicts import VERBS, status_of

    if not quality or not quality.top:
        return "-"
    top = quality.top[0]
    status = status_of(top.requests, top.users, top.lead)
    return f"{VERBS[status]} {top.best_list}" if status in VERBS else TOO_FEW


def _beside_earlier(succession: "Succession | None") -> str:
    from marsrank.evaluation.verdicts import VERBS

    if not succession:
        return "-"
    comparison = succession.comparison
    if comparison.status not in VERBS:
        return TOO_FEW
    figures = f"{comparison.measure} {figure(comparison.rows[0].version)} to {figure(comparison.rows[0].against)}"
    return f"{VERBS[comparison.status]} {succession.against} ({figures})"
