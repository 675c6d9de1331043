"""An arm's lead over the control, with an interval over users that holds however often one looks.

The interval is the normal-mixture confidence sequence of Robbins, with an estimated variance.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Places = NDArray[np.intp]

ERROR_RATE = 0.05  # for all of a test's arms and looks together
SPLIT_ERROR_RATE = 0.005
MIXTURE_USERS = 250  # the interval is tightest, in standard errors, at eight times as many
# A user counts for at most CAP_FACTOR times the third largest, or the one at the top thousandth if that is less.
CAP_FACTOR, CAP_PLACE, CAP_SHARE = 3, 3, 0.001
FEW_USERS = 3  # the margin is doubled if so many in the smaller arm are due to have an amount
MOST_USERS = 10**10


@dataclass(frozen=True)
class Lead:
    mean: float
    margin: float | None  # None until both arms have two users

    @property
    def sign(self) -> int:
        """1 if the arm is surely ahead, -1 if it is surely behind, and else 0."""
        return 0 if self.margin is None or abs(self.mean) <= self.margin else 1 if self.mean > 0 else -1


class Split:
    """The users of a test. Arm 0 is the control, and a phase is a time in which the shares stayed the same."""

    def __init__(self, arms: Places, phases: Places, shares: Numbers) -> None:
        self.arms, self.phases, self.shares = arms, phases, shares  # shares: [phases, arms]
        self._cells = phases * shares.shape[1] + arms
        self.counts = self._sums(None)

    def means(self, amounts: Numbers, bases: Numbers | None = None) -> list[float | None]:
        """Each arm's amount for each user, or for each unit of `bases`. The phases weigh the same in every arm."""
        sums, base_sums = self._sums(amounts), self.counts if bases is None else self._sums(bases)
        found: list[float | None] = []
        for arm in range(self.shares.shape[1]):
            weights = self._weights(arm)[:, arm]
            weights = weights if weights.any() else np.ones(len(weights))
            base = weights @ base_sums[:, arm]
            found.append(float(weights @ sums[:, arm] / base) if base else None)
        return found

    def leads(self, amounts: Numbers, bases: Numbers | None = None) -> list[Lead | None]:
        """None for the control, and for an arm that cannot be compared with it."""
        amounts, bases = capped(amounts, bases)
        sums = np.array([self._sums(one) for one in (amounts, bases, amounts**2, amounts * bases, bases**2)])
        active = np.bincount(self.arms[amounts != 0], minlength=self.shares.shape[1])
        return [
            None,
            *(self._lead(arm, sums[:, :, [0, arm]], active[0] + active[arm]) for arm in range(1, len(active))),
        ]

    def more_users(self, arm: int, margin: float, wanted: float) -> int:
        """How many more users, over all arms, bring this arm's margin down to the wanted one."""
        users, growth = float(self.counts[:, [0, arm]].sum()), 1.0
        error = margin / self._factor(users)
        while error / math.sqrt(growth) * self._factor(users * growth) > wanted and users * growth < MOST_USERS:
            growth *= 1.02
        return math.ceil((growth - 1) * len(self.arms))

    def expected(self) -> Numbers:
        return np.asarray(self.counts.sum(axis=1) @ self.shares)

    def is_as_asked(self) -> bool:
        spread = np.sqrt(self.counts.sum(axis=1) @ (self.shares * (1 - self.shares)))
        factor = width_factor(len(self.arms), SPLIT_ERROR_RATE / len(spread))
        # With few users in an arm, one more or less would pass for a fault.
        return bool((np.abs(self.counts.sum(axis=0) - self.expected()) <= factor * spread + 1).all())

    def _lead(self, arm: int, sums: Numbers, active: int) -> Lead | None:
        """`sums` is [5, phases, 2], for the control and the arm. So many of their users have an amount."""
        weights, counts = self._weights(arm)[:, [0, arm]], self.counts[:, [0, arm]]
        amount, base, *_ = (sums * weights).sum(axis=1)
        if not base.all():
            return None
        means, users = amount / base, (counts * (weights > 0)).sum(axis=0)
        if users.min() < 2:
            return Lead(float(means[1] - means[0]), None)

        def squares(around: Numbers | float) -> Numbers:
            return np.asarray(np.maximum(sums[2] - 2 * around * sums[3] + around**2 * sums[4], 0))

        own = (squares(means) * weights**2).sum(axis=0) * users / (users - 1)
        # A small arm that has had no large order yet would seem steadier than it is, so both arms set a floor.
        pooled = squares(amount.sum() / base.sum()).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
        floor = pooled @ (counts * weights**2)
        error = math.sqrt((np.maximum(own, floor) / base**2).sum())
        error *= 1 + FEW_USERS * users.sum() / users.min() / max(active, 1)  # a few orders say little of the spread
        # Rounding must not part arms in which every user has the same amount.
        margin = max(error * self._factor(users.sum()), 1e-9 * abs(means).max())
        return Lead(float(means[1] - means[0]), float(margin))

    def _weights(self, arm: int) -> Numbers:
        """[phases, arms]: a user's weight. A phase counts by its size, if it has both the control and the arm."""
        has_arm = self.counts[:, arm] > 0 if arm else self.counts[:, 1:].any(axis=1)
        sizes = self.counts.sum(axis=1) * (has_arm & (self.counts[:, 0] > 0))
        return np.asarray(sizes[:, None] / np.maximum(self.counts, 1))

    def _factor(self, users: float) -> float:
        return width_factor(users, ERROR_RATE / (self.shares.shape[1] - 1))

    def _sums(self, amounts: Numbers | None) -> Numbers:
        return np.bincount(self._cells, amounts, self.shares.size).reshape(self.shares.shape).astype(np.float64)


def width_factor(users: float, error_rate: float) -> float:
    """The margin in standard errors. A single look at two arms would have 1.96."""
    size = users / MIXTURE_USERS
    return math.sqrt((1 + 1 / size) * (math.log1p(size) - 2 * math.log(error_rate)))


def capped(amounts: Numbers, bases: Numbers | None) -> tuple[Numbers, Numbers]:
    """With no bases, each user is 1. A user with too large a base keeps their ratio, and weighs less."""
    sizes = np.abs(amounts) if bases is None else bases
    cap = cap_of(sizes)
    scale = np.divide(cap, sizes, out=np.ones(len(sizes)), where=sizes > cap)
    return amounts * scale, np.ones(len(amounts)) if bases is None else bases * scale


def cap_of(sizes: Numbers) -> float:
    """It is the same for all arms, and usually no user reaches it."""
    sizes = sizes[sizes > 0]
    place = max(CAP_PLACE, int(len(sizes) * CAP_SHARE))
    return CAP_FACTOR * float(np.partition(sizes, -place)[-place]) if len(sizes) >= place else math.inf
