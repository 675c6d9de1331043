"""The error rates that docs/results.md states. `pytest -s` prints them."""

import numpy as np
import pytest

from marsrank.journal.results.intervals import Split
from marsrank.journal.results.verdict import judge

TESTS, DAYS, USERS = 1000, 14, 2800
BUYS_A_DAY, SPREAD = 0.02, 1.5  # an order's value is log-normal: one in a hundred is 33 times the median


def daily_looks(random, shares, lift=0.0):
    """Users keep coming, and keep spending. Arm 1's orders are larger by `lift`. Yields the true lead too."""
    arms, came = random.choice(len(shares), USERS, p=shares), np.arange(USERS) * DAYS // USERS
    appetites, value = random.gamma(0.5, 2 * BUYS_A_DAY, USERS), np.zeros(USERS)
    for day in range(DAYS):
        count = np.count_nonzero(came <= day)
        buyers = (random.random(count) < appetites[:count]).nonzero()[0]
        value[buyers] += random.lognormal(0, SPREAD, len(buyers)) * np.where(arms[buyers] == 1, 1 + lift, 1)
        split = Split(arms[:count], np.zeros(count, np.intp), np.array([shares]))
        yield split, value[:count], lift * BUYS_A_DAY * np.exp(SPREAD**2 / 2) * (day / 2 + 1)


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.9, 0.1), (0.25, 0.25, 0.25, 0.25)])
def test_equal_arms_seldom_differ_on_any_day(shares):
    random, named, suspected = np.random.default_rng(1), 0, 0
    for _ in range(TESTS):
        looks = [(split, split.leads(value)[1:]) for split, value, _ in daily_looks(random, shares)]
        named += any(lead.sign for _, leads in looks for lead in leads)
        suspected += not all(split.is_as_asked() for split, _ in looks)
    print(f"{shares}: {named} of {TESTS} name a winner or a loser, and {suspected} doubt the split")
    assert named <= 0.06 * TESTS and suspected <= 0.01 * TESTS


@pytest.mark.parametrize(("shares", "lift"), [((0.5, 0.5), 0.3), ((0.9, 0.1), 1.0)])
def test_a_planted_lead_lies_within_its_interval_on_every_day(shares, lift):
    random, held = np.random.default_rng(2), 0
    for _ in range(TESTS):
        looks = [(split.leads(value)[1], truth) for split, value, truth in daily_looks(random, shares, lift)]
        held += all(abs(lead.mean - truth) <= lead.margin for lead, truth in looks)
    print(f"{shares}, +{lift:.0%}: within the interval on every day in {held} of {TESTS}")
    assert held >= 0.93 * TESTS


def halves(random, users):
    return Split(random.integers(2, size=users), np.zeros(users, np.intp), np.array([[0.5, 0.5]]))


def test_click_rates_are_judged_over_users_and_not_over_showings():
    random, named = np.random.default_rng(3), 0
    for _ in range(300):
        split, shown = halves(random, 1000), np.ceil(random.lognormal(3, 1.5, 1000))
        named += split.leads(random.binomial(shown.astype(int), random.beta(0.5, 10, 1000)), shown)[1].sign != 0
    assert named <= 0.02 * 300


def test_the_users_that_a_verdict_asks_for_bring_it_about_half_the_time():
    random = np.random.default_rng(4)

    def lead_of(users):
        split = halves(random, users)
        return split, split.leads((random.random(users) < 0.1 + 0.02 * split.arms).astype(float))[1]

    split, lead = lead_of(2000)
    users = 2000 + split.more_users(1, lead.margin, 0.02)
    assert 0.35 < np.mean([lead_of(users)[1].sign for _ in range(200)]) < 0.65


@pytest.mark.parametrize(
    ("rates", "winner", "says"),
    [
        ((0.1, 0.3, 0.2), "b", "Also ahead of the control, and perhaps as good: 'c'"),
        ((0.3, 0.1, 0.1), "a", "The control 'a' wins"),
        ((0.3, 0.3, 0.1), None, "Behind the control: 'c'"),
        ((0.3, 0.3, 0.3), None, "more users"),
        ((1, 1, 1), None, "is level with the control"),
        ((0, 0, 0), None, "too few users"),
    ],
)
def test_a_verdict_among_three_arms(rates, winner, says):
    random = np.random.default_rng(5)
    split = Split(random.integers(3, size=6000), np.zeros(6000, np.intp), np.full((1, 3), 1 / 3))
    value = 9.99 * (random.random(6000) < np.array(rates)[split.arms])
    verdict = judge("abc", split, "value_per_user", split.means(value)[0], split.leads(value))
    assert verdict.winner == winner and says in verdict.text
