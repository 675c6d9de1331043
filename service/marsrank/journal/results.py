"""Click rate and calibration by model version."""

from typing import NamedTuple

from marsrank.logs.sql import Database

# One user's impressions go together, so the intervals treat users, not impressions, as independent.
RESULTS = """
WITH shown AS (
    SELECT *, ntile(10) OVER (PARTITION BY version, is_shadow ORDER BY score) AS bin
    FROM (SELECT DISTINCT ON (request_id, item_id, version, is_shadow) * FROM scored WHERE score IS NOT NULL)
    JOIN outcomes USING (request_id, user_id, item_id)
), totals AS (
    SELECT version, is_shadow, count(*) AS shown, sum(label) AS clicks, avg(label) AS rate, avg(score) AS mean_score,
        -avg(ln(greatest(if(label = 1, score, 1 - score), 1e-12))) AS log_loss
    FROM shown GROUP BY ALL
), by_user AS (
    SELECT version, is_shadow, user_id, sum(label - rate) AS off_rate,
        sum(score - label - (mean_score - rate)) AS off_bias
    FROM shown JOIN totals USING (version, is_shadow) GROUP BY ALL
), spread AS (
    SELECT version, is_shadow, 1.96 * sqrt(count(*) / nullif(count(*) - 1, 0)) AS factor,
        sqrt(sum(off_rate ^ 2)) AS of_rate, sqrt(sum(off_bias ^ 2)) AS of_bias
    FROM by_user GROUP BY version, is_shadow
), gaps AS (
    SELECT version, is_shadow, sum(gap) AS gap
    FROM (SELECT version, is_shadow, bin, abs(sum(score - label)) AS gap FROM shown GROUP BY ALL) GROUP BY ALL
)
SELECT version, is_shadow, shown, clicks, rate, factor * of_rate / shown, mean_score, factor * of_bias / shown,
    gap / shown, log_loss
FROM totals JOIN spread USING (version, is_shadow) JOIN gaps USING (version, is_shadow)
ORDER BY length(version), version, is_shadow
"""


class VersionResult(NamedTuple):
    version: str
    is_shadow: bool  # users never saw its order, so only its calibration can be judged
    shown: int
    clicks: int
    click_rate: float
    click_rate_margin: float | None
    mean_score: float
    bias_margin: float | None  # of mean_score - click_rate
    calibration_error: float
    log_loss: float


def results_by_version(db: Database) -> list[VersionResult]:
    return [VersionResult(*row) for row in db.sql(RESULTS).fetchall()]
