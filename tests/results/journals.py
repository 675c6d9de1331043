"""Generated journals of tests."""

from itertools import count

import numpy as np

from marsrank.events import DAY_MS
from marsrank.journal.format import HEADER, EventsRecord, PostedEvent, ScoredRecord, frame, pack_array
from marsrank.ranker.requests.query import Assignment

START_MS = 1_710_498_600_123
ARMS = ("old", "new")


def at(day):
    return START_MS + round(day * DAY_MS)


class GeneratedJournal:
    def __init__(self, folder):
        self.folder, self.records, self._numbers = folder, [], count()

    def show(self, user, arm, day=0, shelf="home", arms=ARMS, shares=(0.5, 0.5), **fields):
        """With no arm, the shelf has no test. Returns the request's id."""
        request_id, items = f"r{next(self._numbers)}", [] if fields.get("plain") == "caller" else ["a", "b"]
        start = request_id, "v1", False, "cold", user, at(day), [], items, [], {}, {}, {}
        scores = pack_array(np.full(len(items), 0.5, np.float32))
        assignments = (Assignment(shelf, arm, arms, shares),) if arm else ()
        own = {"arrived_ms": at(day), "shelf": shelf or None, "arm": arm, "assignments": assignments}
        self.records.append(ScoredRecord(*start, scores, "recommend", **own | fields))
        return request_id

    def post(self, user, day, value=None, label=None, item="a", cites=None, arrives=None):
        event = PostedEvent(user, at(day), item, "", label, cites, None, value)
        self.records.append(EventsRecord([event], None, at(day if arrives is None else arrives)))

    def crowd(self, users, buys, first_day=0, days=14, shares=(0.5, 0.5), arms=ARMS, clicks=None, **where):
        """`buys` and `clicks` are each arm's chances. A purchase cites no list."""
        random = np.random.default_rng(len(self.records))
        for day in np.sort(random.uniform(first_day, first_day + days, users)).tolist():
            user, arm = f"u{next(self._numbers)}", random.choice(len(arms), p=shares)
            request_id = self.show(user, arms[arm], day, arms=arms, shares=shares, **where)
            for item in "ab" if clicks else ():
                self.post(user, day, label=0, item=item, cites=request_id)
                if random.random() < clicks[arm]:
                    self.post(user, day + 1e-4, label=1, item=item, cites=request_id)
            if random.random() < buys[arm]:
                self.post(user, day + 1e-3, random.lognormal(3, 0.7))

    def written(self):
        self.folder.mkdir(exist_ok=True)
        (self.folder / "1.journal").write_bytes(HEADER + b"".join(map(frame, self.records)))
        return self.folder
