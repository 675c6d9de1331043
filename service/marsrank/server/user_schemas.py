"""The answer that describes a user. It needs only msgspec, so the client shares it."""

from typing import Annotated

from msgspec import Meta, Struct

from marsrank.ranker.routes import Route


class StoredEvent(Struct):
    item_id: Annotated[str, Meta(description="The item's id.")]
    timestamp: Annotated[float, Meta(description="Unix seconds.")]
    action: Annotated[str | None, Meta(description="What the user did, if the event said so.")]


class User(Struct):
    user_id: Annotated[str, Meta(description="The user's id.")]
    history_length: Annotated[int, Meta(description="How many events are stored.")]
    route: Annotated[Route, Meta(description="The model that would answer for this user.")]
    events: Annotated[list[StoredEvent], Meta(description="Oldest first.")]
