"""The studies that an experiment runs."""

from dataclasses import dataclass, field, replace
from typing import Any

from marsrank.errors import MarsrankError
from marsrank_train.config import TrainConfig
from marsrank_train.models.backbones import MARS_SUFFIX, MODEL_NAMES


@dataclass(frozen=True)
class Variant:
    study: str
    name: str
    model: str
    changes: dict[str, Any] = field(default_factory=dict)

    def config(self, given: TrainConfig) -> TrainConfig:
        return given.changed(sparse_model=self.model, dense_model=self.model, **self.changes)


def all_variants(model: str) -> list[Variant]:
    """The studies of MARS use the backbone of `model`."""
    backbone = model.removesuffix(MARS_SUFFIX)
    ablated = backbone + MARS_SUFFIX
    jitters = {f"last-event-jitter-{days}": {"t_now": "last_event", "jitter_days": days} for days in (0, 1, 3)}
    tin_parts: dict[str, dict[str, Any]] = {
        "tin-tte-p": {"encoding": "position"},
        "tin-tte-t": {"encoding": "interval"},
        "tin-coe": {"encoding": "chronological"},
        "tin-no-tte": {"encoding": "none"},
        "tin-no-ta": {"attention": False},
        "tin-no-tr": {"representation": False},
    }
    return [
        *(Variant("comparison", name, name) for name in MODEL_NAMES),
        Variant("comparison", "dnn+mars-k1", "dnn+mars", {"mars": {"rates": 1}}),
        *(Variant("rates", f"k{k}", ablated, {"mars": {"rates": k}}) for k in (4, 1, 2, 3, 6, 8)),
        *(Variant("diversity", f"beta-{b}", ablated, {"mars": {"diversity": b}}) for b in (0.01, 0, 0.001, 0.05)),
        Variant("t-now", "label-time", ablated, {"t_now": "label"}),
        *(Variant("t-now", name, ablated, changes) for name, changes in jitters.items()),
        Variant("time", "mars-alone", ablated, {"age_feature": False}),
        Variant("time", "age-feature-alone", backbone, {"age_feature": True}),
        Variant("time", "mars-and-age-feature", ablated, {"age_feature": True}),
        Variant("time", "fixed-rate-0.1", ablated, {"mars": {"fixed_rate_per_day": 0.1}}),
        Variant("time", "summary-form", ablated, {"mars": {"form": "summary"}}),
        *(Variant("tin-parts", name, "tin", {"tin": changes}) for name, changes in tin_parts.items()),
    ]


def choose_variants(names: list[str] | None, config: TrainConfig) -> list[Variant]:
    """Several studies hold the same settings. Those go by their first name in all of them."""
    variants = all_variants(config.sparse_model)
    known = dict.fromkeys([variant.study for variant in variants] + [variant.name for variant in variants])
    wanted = set(known) if names is None else {name.strip() for name in names}
    if unknown := wanted - known.keys():
        raise MarsrankError(f"--only: nothing is called {min(unknown)!r}; choose from {', '.join(known)}")
    first_names: dict[str, str] = {}
    chosen: dict[tuple[str, str], Variant] = {}
    for variant in variants:
        name = first_names.setdefault(variant.config(config).model_dump_json(), variant.name)
        if {variant.study, variant.name} & wanted:
            chosen.setdefault((variant.study, name), replace(variant, name=name))
    return list(chosen.values())
