"""The `marsrank` command."""

import gc
import sys
from typing import Annotated

import typer

from marsrank.cli import (
    consume,
    evaluation,
    journal,
    lists,
    models,
    quickstart,
    retraining,
    serving,
    store,
    training,
    validate,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"marsrank {version('marsrank')}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """From an event log to live, time-aware scores. Try `marsrank demo`."""


def build_app() -> typer.Typer:
    # Plain help prints several times sooner, and tracebacks without local values cannot show a secret.
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in (quickstart, validate, training, retraining, store, serving, lists, consume, evaluation, journal):
        for name, command in module.COMMANDS.items():
            app.command(name)(command)
    versions = typer.Typer(help="List, promote and roll back model versions.", no_args_is_help=True)
    versions.command("list")(models.list_)
    for command in (models.promote, models.rollback, models.canary, models.shadow):
        versions.command()(command)
    app.add_typer(versions, name="models")
    return app


def main() -> None:
    try:
        build_app()()
    except Exception as error:
        from marsrank.errors import MarsrankError

        if not isinstance(error, MarsrankError | OSError):
            raise
        typer.echo(f"error: {error}", err=True)
        sys.exit(1)
    finally:
        gc.freeze()  # or the exit spends a fifth of a second on collecting what the libraries have made
