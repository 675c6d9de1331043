import pytest

from marsrank.ranker.requests.messages import RecommendRequest
from marsrank.server.access import check_read_only
from marsrank.server.errors import HTTPError


@pytest.mark.parametrize("rule", [{"only_seen": True}, {"only_seen": ["buy"]}, {"because": True}])
def test_a_rule_that_lists_a_history_needs_the_callers_own(rule):
    check_read_only(RecommendRequest(user_id="u", history=[], **rule))
    with pytest.raises(HTTPError, match=next(iter(rule))) as caught:
        check_read_only(RecommendRequest(user_id="u", **rule))
    assert caught.value.status == 403
