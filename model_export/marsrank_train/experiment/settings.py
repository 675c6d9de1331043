"""Settings as the lines of TOML that `train --config` reads."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from marsrank_train.config import TrainConfig


def settings_file(config: TrainConfig) -> list[str]:
    """The models, and whatever else is not the default."""
    models = {"sparse_model": config.sparse_model, "dense_model": config.dense_model}
    return list(toml_lines(models | config.model_dump(exclude_defaults=True)))


def toml_lines(settings: Mapping[str, Any], section: str = "") -> Iterator[str]:
    """JSON spells texts, numbers, booleans and lists as TOML does."""
    for name, value in settings.items():
        key = section + (name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else json.dumps(name, ensure_ascii=False))
        if isinstance(value, dict):
            yield from toml_lines(value, key + ".")
        else:
            yield f"{key} = {json.dumps(value, ensure_ascii=False)}"
