"""What each user of a test did after their first list."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from marsrank.events import LATEST_MS
from marsrank.journal.results.intervals import Numbers, Places, Split
from marsrank.journal.results.reading import Records, TestKey, Traffic, firsts


@dataclass(frozen=True)
class Outcomes:
    """Each array has one number for each user."""

    split: Split
    value: Numbers
    purchases: Numbers
    shown: Numbers
    clicks: Numbers


class Cohort:
    """The users of one test, each in the arm of their first list."""

    def __init__(self, traffic: Traffic, test: TestKey) -> None:
        (shelf, names), lists = test, traffic.lists[test]
        self.lists = len(lists)
        self.since_ms = int(lists["time_ms"].min())
        self.first_arrived_ms, self.last_arrived_ms = int(lists["arrived_ms"].min()), int(lists["arrived_ms"].max())
        others = [rows["arrived_ms"] for key, rows in traffic.lists.items() if key[0] == shelf]
        others += [traffic.untested_ms[shelf]] if shelf in traffic.untested_ms else []
        # The test ends when its shelf first answers in another way.
        self.end_ms = min(int(times.min(initial=LATEST_MS, where=times > self.last_arrived_ms)) for times in others)

        own = {place: one for place, one in enumerate(traffic.assignments) if (one.shelf, one.arms) == test}
        shares = list(dict.fromkeys(one.shares for one in own.values() if sum(map(bool, one.shares)) > 1))
        arm_of, phase_of = np.zeros((2, len(traffic.assignments)), np.intp)
        for place, one in own.items():
            if one.shares in shares:
                arm_of[place], phase_of[place] = names.index(one.arm), shares.index(one.shares)
        first = firsts(lists["user"], lists["time_ms"])
        users, assigned, self._first_ms = (lists[column][first] for column in ("user", "assignment", "time_ms"))
        self._arms, self._phases, self._shares = arm_of[assigned], phase_of[assigned], np.array(shares)

        by_request = np.argsort(lists["request"])
        user_of_list = _find(users, lists["user"])[1]
        self.moved = len(np.unique(user_of_list[arm_of[lists["assignment"]] != self._arms[user_of_list]]))
        rows, found = _find(lists["request"][by_request], traffic.reports["request"])
        self._reporters = user_of_list[by_request[found]]
        self._report_ms, self._is_click = traffic.reports["time_ms"][rows], traffic.reports["label"][rows] == 1

        passers = self._reporters[traffic.reports["label"][rows] == 0]
        self.passed_over = np.bincount(self._arms[passers], minlength=len(names))  # showings, by arm

        rows, found = _find(users, traffic.payments["user"])
        times_ms = traffic.payments["time_ms"][rows]
        counts = (times_ms >= self._first_ms[found]) & (times_ms < self.end_ms)
        self._payers, self._paid_ms = found[counts], times_ms[counts]
        self._values: Numbers = traffic.payments["value"][rows[counts]]
        self.until_ms = int(max(lists["time_ms"].max(), self._paid_ms.max(initial=0)))

    def outcomes(self, until_ms: int = LATEST_MS) -> Outcomes:
        """As they stood at this time."""
        has_come, paid, reported = self._first_ms <= until_ms, self._paid_ms <= until_ms, self._report_ms <= until_ms

        def by_user(users: Places, amounts: Records | None = None) -> Numbers:
            return np.bincount(users, amounts, len(has_come))[has_come].astype(np.float64)

        return Outcomes(
            Split(self._arms[has_come], self._phases[has_come], self._shares),
            value=by_user(self._payers[paid], self._values[paid]),
            purchases=by_user(self._payers[paid & (self._values > 0)]),
            shown=by_user(self._reporters[reported]),
            clicks=by_user(self._reporters[reported & self._is_click]),
        )


def _find(known: NDArray[np.int64], wanted: NDArray[np.int64]) -> tuple[Places, Places]:
    """The places of the wanted numbers that are among the known, which are sorted, and their places there."""
    order, found = np.argsort(wanted), np.empty(len(wanted), np.intp)
    found[order] = np.searchsorted(known, wanted[order]).clip(max=len(known) - 1)  # in order, it stays in the cache
    rows = (known[found] == wanted).nonzero()[0]
    return rows, found[rows]
