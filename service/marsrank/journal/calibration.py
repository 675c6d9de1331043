"""How well each version's scores foretold clicks. This needs no test, so it judges a shadow too."""

from typing import NamedTuple

from marsrank.logs.sql import Database

# One user's impressions go together, so the interval treats users, not impressions, as independent.
CALIBRATION = """
WITH shown AS (
    SELECT *, ntile(10) OVER (PARTITION BY version, is_shadow ORDER BY score) AS bin,
        -ln(greatest(if(label = 1, score, 1 - score), 1e-12)) AS loss
    FROM (SELECT DISTINCT ON (request_id, item_id, version, is_shadow) * FROM scored WHERE score IS NOT NULL)
    JOIN outcomes USING (request_id, user_id, item_id)
), totals AS (
    SELECT version, is_shadow, count(*) AS shown, sum(label) AS clicks, avg(score - label) AS bias,
        avg(loss) AS log_loss, avg(loss - served_loss) FILTER (is_shadow) AS extra_loss
    FROM shown LEFT JOIN (SELECT request_id, item_id, loss AS served_loss FROM shown WHERE NOT is_shadow)
        USING (request_id, item_id)
    GROUP BY ALL
), by_user AS (
    SELECT version, is_shadow, user_id, sum(score - label - bias) AS off_bias
    FROM shown JOIN totals USING (version, is_shadow) GROUP BY ALL
), spread AS (
    SELECT version, is_shadow, 1.96 * sqrt(sum(off_bias ^ 2) * count(*) / nullif(count(*) - 1, 0)) AS margin
    FROM by_user GROUP BY version, is_shadow
), gaps AS (
    SELECT version, is_shadow, sum(gap) AS gap
    FROM (SELECT version, is_shadow, bin, abs(sum(score - label)) AS gap FROM shown GROUP BY ALL) GROUP BY ALL
)
SELECT version, is_shadow, shown, clicks, bias, margin / shown, gap / shown, log_loss, extra_loss
FROM totals JOIN spread USING (version, is_shadow) JOIN gaps USING (version, is_shadow)
ORDER BY length(version), version, is_shadow
"""


class VersionCalibration(NamedTuple):
    version: str
    is_shadow: bool
    shown: int
    clicks: int
    bias: float  # the mean score less the click rate
    bias_margin: float | None
    calibration_error: float
    log_loss: float
    extra_loss: float | None  # a shadow's log loss less that of what was served, on the same rows


def calibration_by_version(db: Database) -> list[VersionCalibration]:
    return [VersionCalibration(*row) for row in db.sql(CALIBRATION).fetchall()]
