"""The usual way to keep a history in Redis: a list of JSON events."""

MODEL_EVENTS = 50


def key_of(user_id: str) -> str:
    return f"events:{user_id}"
