"""The fields of an answer's `explanation`. It is a plain dict, since one of its keys is Python's `lambda`."""

from typing import Annotated, NotRequired, TypedDict

from msgspec import Meta

from marsrank.ranker.routes import Route


class ExplainedEvent(TypedDict):
    item_id: Annotated[str, Meta(description="The item of this past event.")]
    action: Annotated[str | None, Meta(description="What the user did, if the event said so.")]
    timestamp: Annotated[float, Meta(description="Unix seconds.")]
    age_days: Annotated[float, Meta(description="Its age as the model saw it.")]
    time_weight: Annotated[float | None, Meta(description="What is left of it at that age, from 0 to 1.")]
    attention: Annotated[
        list[float],
        Meta(description="Its share for each top candidate; all are equal with no attention."),
    ]
    effect: Annotated[
        list[float] | None,
        Meta(description="How much lower each top candidate's score would be without it. Only the newest have this."),
    ]


class ExplainedBasketItem(TypedDict):
    item_id: Annotated[str, Meta(description="An item of the basket.")]
    alone: Annotated[list[float], Meta(description="Each top candidate's score beside this item alone.")]


Explanation = TypedDict(
    "Explanation",
    {
        "route": Annotated[Route, Meta(description="The route that answered.")],
        "reason": Annotated[str, Meta(description="Why it was that route.")],
        "model": Annotated[str | None, Meta(description="The route's architecture; null for similar items.")],
        "lambda": Annotated[
            list[float] | None, Meta(description="The user's decay rates per day, fastest first; null without MARS.")
        ],
        "half_lives_days": Annotated[list[float] | None, Meta(description="The same rates as half-lives.")],
        "alpha": Annotated[list[float] | None, Meta(description="The weight of each rate. They add up to 1.")],
        "top_candidates": Annotated[
            list[str], Meta(description="The best few items, in the order of `attention`, `effect` and `alone`.")
        ],
        "events": Annotated[list[ExplainedEvent], Meta(description="Those that the model read, newest first.")],
        "basket": NotRequired[Annotated[list[ExplainedBasketItem], Meta(description="Only for similar items.")]],
    },
)
