"""What the change log's entries hold: the format byte, then a msgpack array of changes to the catalogue."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct, json, msgpack

from marsrank.events import Event
from marsrank.ranker.catalog import Catalog
from marsrank.ranker.trend import RATES, Counts
from marsrank.store.errors import StoreError
from marsrank.store.stamps import FORMAT, require_format

ROWS_AT_ONCE = 4096  # a few milliseconds of work, so that requests are served in between


class Counted(Struct, array_like=True, tag=0):
    items: list[str]
    newest_ms: int
    decayed: bytes  # float64 [items, RATES]
    first_ms: bytes  # int64 [items]

    def apply(self, catalog: Catalog) -> None:
        decayed = np.frombuffer(self.decayed, "<f8").reshape(-1, RATES)
        first_ms = np.frombuffer(self.first_ms, "<i8")
        catalog.trend.merge(catalog.add(self.items), decayed, first_ms, self.newest_ms, self.newest_ms)


class Described(Struct, array_like=True, tag=1):
    items: list[str]
    attribute_texts: list[str]

    def apply(self, catalog: Catalog) -> None:
        catalog.add(self.items)
        catalog.items.merge(self.items, list(map(json.decode, self.attribute_texts)))


Change = Counted | Described
_decode = msgpack.Decoder(list[Change]).decode


def count_events(events: Sequence[Event]) -> Counts:
    times_ms, items, _ = zip(*events, strict=True)
    places = dict(zip(dict.fromkeys(items), range(len(items)), strict=False))
    return Counts.of(list(places), np.fromiter(map(places.__getitem__, items), np.int64), np.array(times_ms))


def in_pieces(counts: Counts) -> Iterator[Counted]:
    for start in range(0, len(counts.items), ROWS_AT_ONCE):
        piece = slice(start, start + ROWS_AT_ONCE)
        decayed, first_ms = np.asarray(counts.decayed[piece], "<f8"), np.asarray(counts.first_ms[piece], "<i8")
        yield Counted(list(counts.items[piece]), counts.newest_ms, decayed.tobytes(), first_ms.tobytes())


def encode(changes: Sequence[Change]) -> bytes:
    return bytes([FORMAT]) + msgpack.encode(changes)


def decode(body: bytes) -> list[Change]:
    require_format(body[0])
    try:
        return _decode(memoryview(body)[1:])
    except ValueError:
        raise StoreError("an entry of the store's change log is damaged") from None
