"""The results as one HTML file, with no script and nothing to fetch."""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from marsrank.events import format_time
from marsrank.files import replacing
from marsrank.journal.results.comparison import Comparison
from marsrank.journal.results.text import NO_TEST, TABLE_NOTE, period_of, printable, table_of, title_of
from marsrank.journal.results.verdict import MEASURES

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 380, 200, 58, 10, 176
HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>marsrank results</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #0f172a; max-width: 62rem; margin: auto; padding: 1rem;
  overflow-wrap: anywhere }
section { border-top: 1px solid #cbd5e1; margin-top: 2rem }
h2 { margin-bottom: 0 }
.note { color: #475569; margin-top: 0 }
.verdict, .warning { padding: .6rem .9rem; border-left: 4px solid #64748b; background: #f1f5f9 }
.verdict { font-weight: 600 }
.won { border-color: #15803d; background: #f0fdf4 }
.warning { border-color: #b45309; background: #fffbeb }
.scrolls { overflow-x: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .35rem .6rem; text-align: right; border-bottom: 1px solid #e2e8f0 }
tr > :first-child { text-align: left }
.charts { display: grid; gap: 1.5rem; grid-template-columns: repeat(auto-fill, minmax(min(18rem, 100%), 1fr)) }
figure { margin: 1.5rem 0 0 }
figcaption { font-weight: 600 }
.bar { height: .9rem; margin-bottom: .5rem; background: #0369a1 }
.bar:first-of-type { background: #64748b }
figure p { margin: 0; display: flex; justify-content: space-between; gap: 1rem }
svg text { font-size: 13px; fill: #475569 }
</style>
<h1>Results</h1>"""


def write_page(tests: list[Comparison], out: Path) -> None:
    parts = [HEAD, f'<p class="note">{TABLE_NOTE if tests else NO_TEST}</p>']
    for test in sorted(tests, key=lambda test: (test.has_ended, test.shelf, -test.until_ms)):
        parts += _section(test)
    with replacing(out) as partial:
        partial.write_text("\n".join([*parts, "</html>\n"]), "utf-8")


def _section(test: Comparison) -> Iterator[str]:
    header, rows = table_of(test)
    yield f'<section><h2>{escape(title_of(test))}</h2><p class="note">{period_of(test)}</p>'
    yield f'<p class="verdict{" won" * (test.winner is not None)}">{escape(test.verdict)}</p>'
    yield from (f'<p class="warning">{escape(warning)}</p>' for warning in test.warnings)
    yield '<div class="scrolls" tabindex="0"><table><tr>' + "".join(f"<th>{name}</th>" for name in header) + "</tr>"
    yield from ("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in rows)
    yield '</table></div><div class="charts">'
    yield from _bars(test)
    for arm in range(1, len(test.arms)):
        yield from _course(test, arm)
    yield "</div></section>"


def _bars(test: Comparison) -> Iterator[str]:
    yield f"<figure><figcaption>{MEASURES[test.measure].capitalize()}, as the leads count it</figcaption>"
    for arm, figure in zip(test.arms, test.figures, strict=True):
        yield f"<p><span>{escape(printable(arm.arm))}</span><span>{figure:,.4f}</span></p>"
        yield f'<div class="bar" style="width: {figure / max(test.figures) if figure > 0 else 0:.1%}"></div>'
    yield "</figure>"


def _course(test: Comparison, arm: int) -> Iterator[str]:
    """The lead and its interval through the test."""
    points = [(ms, lead.mean, lead.margin) for ms, leads in test.course if (lead := leads[arm]) and lead.margin]
    if len(points) < 2 or test.until_ms == test.since_ms:
        return
    # The first intervals are so wide that they would flatten the rest.
    later = points[len(points) // 4 :]
    low = min(0.0, *(mean - margin for _, mean, margin in later))
    high = max(0.0, *(mean + margin for _, mean, margin in later))

    def down(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (min(max(value, low), high) - low) / (high - low)

    def line(side: int) -> list[str]:
        step = (WIDTH - LEFT) / (test.until_ms - test.since_ms)
        return [f"{LEFT + step * (ms - test.since_ms):.1f},{down(mean + side * by):.1f}" for ms, mean, by in points]

    title = escape(f"Lead of {test.arms[arm].arm!r} in {MEASURES[test.measure]}")
    yield f"<figure><figcaption>{title}</figcaption>"
    yield f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}">'
    yield f'<polygon points="{" ".join(line(1) + line(-1)[::-1])}" fill="#bae6fd"/>'
    yield f'<path d="M{LEFT} {down(0):.1f}H{WIDTH}" stroke="#475569" stroke-dasharray="4 4"/>'
    yield f'<polyline points="{" ".join(line(0))}" fill="none" stroke="#0369a1" stroke-width="2"/>'
    for value in (0.0, *(end for end in (low, high) if abs(down(end) - down(0)) > 14)):
        yield f'<text x="{LEFT - 6}" y="{down(value) + 4:.1f}" text-anchor="end">{value:.3g}</text>'
    yield f'<text x="{LEFT}" y="{HEIGHT - 4}">{format_time(test.since_ms)[:16]}</text>'
    yield f'<text x="{WIDTH}" y="{HEIGHT - 4}" text-anchor="end">{format_time(test.until_ms)[:16]}</text>'
    yield "</svg></figure>"
