"""The options for training, for the store and for serving. None leaves the value to the settings' own default."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from marsrank.cli.groups import option_group

Given = dict[str, Any]
Events = Annotated[Path, Argument(help="The event log: a file or a folder.")]
Items = Annotated[Path | None, Option(help="The items and their categories: a file or a folder.")]
Models = Annotated[Path, Option(envvar="MARSRANK_MODELS", help="The folder of model versions.")]
DEFAULT_MODELS = Path("models")


def _training(
    model: Annotated[str | None, Option(help="dnn, din, sasrec, bst or tin, with or without +mars.")] = None,
    sparse_model: Annotated[str | None, Option(help="The model for short histories.")] = None,
    dense_model: Annotated[str | None, Option(help="The model for long histories.")] = None,
    epochs: Annotated[int | None, Option(help="The most passes before the final fit.")] = None,
    seed: Annotated[int | None, Option(help="One seed gives one result. Default 0.")] = None,
    device: Annotated[str | None, Option(help="cpu or cuda.")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of features and other settings.")] = None,
) -> Given:
    return {
        "path": config,
        "sparse_model": sparse_model or model,
        "dense_model": dense_model or model,
        "epochs": epochs,
        "seed": seed,
        "device": device,
    }


def _store(
    store: Annotated[str | None, Option(metavar="URL", help="A Redis URL. Default sqlite:///marsrank.db.")] = None,
    namespace: Annotated[str | None, Option(help="What the store's keys start with. Default marsrank.")] = None,
    max_events: Annotated[int | None, Option(help="Events kept for a user. Default 200.")] = None,
    retention_days: Annotated[float | None, Option(help="A history's life after its last write. Default 730.")] = None,
) -> Given:
    return locals()


def _serving(
    host: Annotated[str | None, Option(help="Default 127.0.0.1. Others need MARSRANK_API_KEY or --no-auth.")] = None,
    port: Annotated[int | None, Option(help="Default 8000.")] = None,
    workers: Annotated[int | None, Option(help="Processes, of one core each. Default 1.")] = None,
    no_auth: Annotated[bool | None, Option("--no-auth", help="Serve any address with no key.")] = None,
    allowed_hosts: Annotated[str | None, Option(metavar="A,B", help="Names to answer to with no key.")] = None,
    dense_from: Annotated[int | None, Option(help="Events from which a user is dense. Default: as trained.")] = None,
    store_deadline_ms: Annotated[float | None, Option(help="The fallback answers after this. Default 100.")] = None,
    max_candidates: Annotated[int | None, Option(help="In one request. Default 10000.")] = None,
    max_batch: Annotated[int | None, Option(help="Events or items in one request. Default 10000.")] = None,
    max_body_mb: Annotated[float | None, Option(help="Default 8.")] = None,
    max_queue_ms: Annotated[float | None, Option(help="With more work waiting, answer 503. Default 1000.")] = None,
    journal: Annotated[Path | None, Option(help="Record scores and events in this folder.")] = None,
    journal_max_mb: Annotated[float | None, Option(help="The oldest records go beyond this. Default 1024.")] = None,
    drift_window_s: Annotated[float | None, Option(help="Default 3600.")] = None,
    drift_min_samples: Annotated[int | None, Option(help="Fewer requests give no verdict. Default 300.")] = None,
    drift_threshold: Annotated[float | None, Option(help="The PSI that raises an alarm. Default 0.25.")] = None,
    drift_replays: Annotated[bool | None, Option("--drift-replays", help="Count requests that give `at`.")] = None,
) -> Given:
    return locals()


trains = option_group("training", _training)
uses_store = option_group("store_options", _store)
serves = option_group("serving", _serving)
