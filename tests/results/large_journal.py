"""Writes a generated journal of ten million rows, for the figures in docs/results.md.

    python -m tests.results.large_journal FOLDER SHOWN

Each list is followed by a report of SHOWN items, or with 0 by a purchase. A tenth of the users log in.
"""

import random
import sys
from pathlib import Path

from marsrank.deletions import hash_user
from marsrank.journal.format import HEADER, DeletedRecord, EventsRecord, MergedRecord, PostedEvent, frame
from tests.results.journals import ARMS, GeneratedJournal, at

ROWS, LISTS_A_USER = 10_000_000, 3


def write(folder, shown):
    samples, lists = GeneratedJournal(folder), ROWS // (1 + max(shown, 1))
    for arm in ARMS:  # the size of a real list's record
        history = [(at(0), f"item{number}", "view") for number in range(20)]
        samples.show("", arm)
        samples.records[-1].history, samples.records[-1].inputs = history, {"signals": ("<f4", (500,), bytes(2000))}
    random.seed(0)
    folder.mkdir()
    with (folder / "1.journal").open("wb") as file:
        file.write(HEADER + frame(DeletedRecord(hash_user("user1"), at(7))))
        for number in range(lists):
            user, time_ms = random.randrange(lists // LISTS_A_USER), at(14 * number / lists)
            served, user_id, request_id = samples.records[user % 2], f"user{user}", f"{number:024x}"
            served.user_id, served.request_id, served.t_now_ms, served.arrived_ms = (
                user_id,
                request_id,
                time_ms,
                time_ms,
            )
            events = [PostedEvent(user_id, time_ms, f"item{one}", "", 0, request_id, one) for one in range(shown)]
            if not shown or random.random() < 0.2:
                value = random.lognormvariate(3, 1)
                events[-1:] = [PostedEvent(user_id, time_ms + 5, "item", "buy", 1, request_id, None, value)]
            file.write(frame(served) + frame(EventsRecord(events, None, time_ms + 9)))
            if user % 10 == 0:
                file.write(frame(MergedRecord(f"account{user}", user_id, time_ms + 20)))


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2]))
