"""The wrappings in which Kafka's producers send JSON, and the names of formats that are not JSON."""

import codecs
from contextlib import suppress

import msgspec

UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
# Schema Registry's serialisers put a zero and the schema's number before the value.
REGISTRY_MARK, REGISTRY_BYTES = b"\0", 5
MARKS = {
    REGISTRY_MARK: "Avro or Protobuf in Schema Registry's framing",
    b"Obj\x01": "Avro",
    b"\xc3\x01": "Avro",
    b"\x1f\x8b": "gzip",
    b"<": "XML",
}

decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def unwrapped(value: bytes) -> bytes:
    """The JSON inside Schema Registry's framing and Kafka Connect's envelope. Any other value stays as it is."""
    if value.startswith(REGISTRY_MARK) and value[REGISTRY_BYTES:].lstrip().startswith(b"{"):
        value = value[REGISTRY_BYTES:]
    value = value.removeprefix(codecs.BOM_UTF8)
    with suppress(*UNREADABLE):
        if (fields := decode_fields(value)).keys() == {"schema", "payload"}:
            payload = bytes(fields["payload"])
            # A connector that knows no schema sends the record as one text.
            return msgspec.json.decode(payload, type=str).encode() if payload.startswith(b'"') else payload
    return value


def format_of(value: bytes) -> str:
    """Completes "the messages are ..."."""
    value = unwrapped(value)
    for mark, name in MARKS.items():
        if value.startswith(mark):
            return name
    try:
        names = decode_fields(value).keys()
    except msgspec.ValidationError:
        return "JSON, but no objects"
    except UNREADABLE:
        is_text = "\ufffd" not in (text := value.decode(errors="replace")) and "".join(text.split()).isprintable()
        return "text that is not JSON, such as CSV" if is_text else "binary, such as Avro, Protobuf or MessagePack"
    if {"op", "after"} <= names:
        return "Debezium's change records, which its ExtractNewRecordState transform unwraps"
    return f"JSON with the fields {', '.join(names):.200}"
