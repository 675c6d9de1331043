"""The signals of model format 2, whose cards name none. Never change these: released versions were trained on them."""

_TREND_SPANS, _CLICK_SPANS = "1h 8h 2d 14d 120d ever", "1m 10m 1h 8h 2d 14d ever"


def _scaled(scale: float, names: str, prefix: str = "") -> dict[str, float]:
    return {prefix + name: scale for name in names.split()}


_OF_CHOICES = {
    **_scaled(4.0, _TREND_SPANS, "trend_"),
    **_scaled(4.0, "has_events"),
    **_scaled(512.0, "near_all near_mars near_fast near_place near_last near_best near_hop fresh_all fresh_place"),
    **_scaled(4.0, "linked"),
    **_scaled(256.0, "follows_last follows_mars follows_place"),
    **_scaled(4.0, "had_all had_mars had_place"),
    **_scaled(32.0, "had_lately"),
    **_scaled(4.0, "had_in_visit"),
    **_scaled(32.0, "had_action category_all category_place words"),
    **_scaled(4.0, "8h 14d ever", "own_trend_"),
    **_scaled(0.25, "idle mean_age span"),
    **_scaled(0.5, "length moments"),
    **_scaled(1.0, "repeat_share"),
}
_OF_CLICKS = {
    **_scaled(4.0, _TREND_SPANS, "skip_trend_"),
    **_scaled(4.0, "skipped"),
    **_scaled(0.5, _CLICK_SPANS, "choices_"),
    **_scaled(0.5, _CLICK_SPANS, "skips_"),
    **_scaled(0.5, "skips_in_a_row"),
    **_scaled(0.25, "skipped_lately"),
    **_scaled(1.0, "hour_sine hour_cosine"),
}


def signals(reads_skips: bool) -> dict[str, float]:
    return _OF_CHOICES | (_OF_CLICKS if reads_skips else {})
