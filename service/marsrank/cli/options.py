"""The options for training, for the store and for serving. None leaves the value to the settings' own default."""

from collections.abc import Callable, Iterable
from dataclasses import Field, fields
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from marsrank.cli.groups import option_group
from marsrank.server.settings import KEYS, Settings
from marsrank.store.settings import StoreSettings

Given = dict[str, Any]
Events = Annotated[Path, Argument(help="The event log: a file, a folder, or - for standard input.")]
Items = Annotated[Path | None, Option(help="The items and their categories: a file or a folder.")]
Models = Annotated[Path, Option(envvar="MARSRANK_MODELS", help="The folder of model versions.")]
DEFAULT_MODELS = Settings.models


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


def _from_settings(settings: Iterable[Field[Any]]) -> Callable[..., Given]:
    """A function with one option for each setting, which returns what was given."""

    def given(**options: Any) -> Given:
        return options

    given.__signature__ = Signature(list(map(_parameter, settings)))  # type: ignore[attr-defined]
    return given


def _parameter(setting: Field[Any]) -> Parameter:
    default = f"{setting.default:g}" if isinstance(setting.default, float) else setting.default
    text = setting.metadata["description"] + (f" Default {default}." if setting.default else "")
    kind = Annotated[setting.type | None, Option(f"--{setting.name.replace('_', '-')}", help=text)]  # type: ignore[name-defined]
    return Parameter(setting.name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)


# Only scores have a deadline, and each command says for itself what the models folder is to it. Those
# that read a log already have an option for the negative actions.
_STORE = [one for one in fields(StoreSettings) if one.name != "store_deadline_ms"]
_SERVING = [
    one for one in fields(Settings) if one not in _STORE and one.name not in ("models", "negative_actions", *KEYS)
]

trains = option_group("training", _training)
uses_store = option_group("store_options", _from_settings(_STORE))
serves = option_group("serving", _from_settings(_SERVING))
