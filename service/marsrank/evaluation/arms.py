"""A shelf's arms, as a replay asks them."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from marsrank.errors import MarsrankError
from marsrank.ranker.requests.messages import DEFAULT_TOP_K, RecommendRequest
from marsrank.ranker.requests.query import Query
from marsrank.ranker.spelling import by_feature_name
from marsrank.versions.pointer import Versions
from marsrank.versions.quality import TOP
from marsrank.versions.shelves import ACTIVE, Arm, Placed, read_shelves


@dataclass(frozen=True)
class ReplayedArm:
    shelf: str
    arm: Arm
    folder: Path  # of the version that answers

    @property
    def ranker(self) -> str:
        return self.folder.name if self.arm.ranker == ACTIVE else self.arm.ranker

    @property
    def is_measurable(self) -> bool:
        return self.arm.ranker != "caller"

    def query(self, asked: Query, leave_seen_out: bool) -> Query:
        """The same question under this arm's rules. Nothing is shown in a replay, so nothing tires or is explored."""
        rules = self.arm.fill(RecommendRequest(shelf=self.shelf, fatigue=False, explore=0, because=False, fields=[]))
        if rules.exclude_seen is None and not rules.only_seen and self.arm.ranker != "buy_again":
            rules.exclude_seen = leave_seen_out
        query = replace(asked, kind="recommend", top_k=min(rules.top_k or DEFAULT_TOP_K, TOP), rules=rules)
        query.context = by_feature_name(rules.context or {}) | (asked.context or {}) or None
        query.user_features = by_feature_name(rules.user_features or {}) | (asked.user_features or {}) or None
        Placed(rules, self.arm, ()).mark(query)
        return query


def arms_to_replay(versions: Versions, shelf: str, measured: Path) -> list[ReplayedArm]:
    """The version that is measured stands in for the active one."""
    arms = [
        ReplayedArm(shelf, arm, versions.path(arm.version) if arm.version else measured)
        for arm in read_shelves(versions.folder, versions.names()).arms_of(shelf)
    ]
    if not any(arm.is_measurable for arm in arms):
        raise MarsrankError(f"the shelf {shelf!r} shows only the caller's own list, which a replay cannot measure")
    return arms
