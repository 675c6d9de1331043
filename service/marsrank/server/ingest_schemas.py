"""The messages that write events, items and users. They need only msgspec, so the client shares them."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from marsrank.ranker.requests.messages import (
    MAX_FEATURES,
    MAX_LIST_VALUES,
    MAX_VALUE_LENGTH,
    MAX_VECTOR_LENGTH,
    Id,
    Message,
    PastEvent,
    Text,
)

Scalar = Annotated[str, Meta(max_length=MAX_VALUE_LENGTH)] | int | float | bool
Attribute = Scalar | Annotated[list[Scalar], Meta(max_length=MAX_LIST_VALUES)] | None
AttributeOrVector = Scalar | Annotated[list[Scalar], Meta(max_length=MAX_VECTOR_LENGTH)] | None


class NewEvent(PastEvent, kw_only=True):
    """What a user did or was shown. The same user, item, time and action are one event, however often it is sent."""

    user_id: Id


class EventsRequest(Message):
    events: Annotated[list[NewEvent], Meta(description="In any order, and of any users.")]
    skip_bad: Annotated[
        bool, Meta(description="Stores the good events and lists the others under `rejected`, in place of a 422.")
    ] = False
    probe: Annotated[
        bool, Meta(description="For test traffic: writes histories only, and no trend, links or journal.")
    ] = False


class Item(Message):
    """A change to an item. What it does not name stays as it is, and `null` removes."""

    item_id: Id
    category: Annotated[Attribute, Meta(description="One category, or a list. `a|b` means a list too.")] | UnsetType = (
        UNSET
    )
    features: Annotated[
        Annotated[dict[Text, AttributeOrVector], Meta(max_length=MAX_FEATURES)] | None,
        Meta(
            description="Attributes such as `title` and `price`. The case of a name does not count. "
            f"A list of more than {MAX_LIST_VALUES} values must be a vector, which holds only numbers."
        ),
    ] = None
    available: Annotated[bool | None, Meta(description="`false` keeps the item out of every list.")] | UnsetType = UNSET


class ItemsRequest(Message):
    items: Annotated[list[Item], Meta(description="Applied in order. A change brings a deleted item back.")]


class MergeRequest(Message, rename={"from_": "from"}):
    from_: Annotated[Id, Meta(description="The user, such as a visitor who has just logged in, whose history moves.")]


class Rejected(Struct):
    index: Annotated[int, Meta(description="The event's place in `events`, from 0.")]
    field: Annotated[str, Meta(description="The field at fault, such as `events[3].timestamp`.")]
    detail: Annotated[str, Meta(description="The field and what is wrong with it.")]


class Accepted(Struct, omit_defaults=True):
    accepted: Annotated[int, Meta(description="How many the store now has, those that it already had included.")]
    rejected: Annotated[list[Rejected] | None, Meta(description="With `skip_bad`, the events that were left out.")] = (
        None
    )
    not_stored: Annotated[
        list[Rejected] | None, Meta(description="The events from before their user's deletion. They are not accepted.")
    ] = None


class StoredItem(Struct):
    """An item as the store has it. It can be posted again as it is."""

    item_id: Annotated[str, Meta(description="The item's id.")]
    category: Annotated[Attribute, Meta(description="As it was last given; `null` if it has none.")]
    features: Annotated[
        dict[str, AttributeOrVector], Meta(description="The other attributes, with names in lower case.")
    ]
    available: Annotated[bool, Meta(description="Whether lists may hold it.")]


class Merged(Struct):
    merged: Annotated[int, Meta(description="How many events moved. A repeat moves none.")]


class Deleted(Struct):
    deleted: Annotated[bool, Meta(description="Always true: deleting again, or what was never stored, is no error.")]
