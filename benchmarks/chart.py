"""Draws each ratio against its target, as SVG."""

import math
from collections.abc import Sequence
from html import escape

from benchmarks.results import Row, figure

_WIDTH, _LINE, _TOP = 900, 18, 42
_LABELS_END, _TARGET, _NOTES = 430, 550, 780
_DOUBLING = 54
_TICKS = {0.25: "¼", 0.5: "½", 1: "target", 2: "2", 4: "4", 8: "8", 16: "16"}


def draw(rows: Sequence[Row]) -> str:
    bars = [(row, row.margin) for row in rows if row.margin is not None]
    height = _TOP + _LINE * len(bars) + 8
    shapes = [
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        _text(_x(2), 14, "Times better than the target", "middle"),
    ]
    for margin, label in _TICKS.items():
        shapes.append(f'<path d="M{_x(margin)} {_TOP - 4}V{height - 6}" stroke="{"#222" if margin == 1 else "#ddd"}"/>')
        shapes.append(_text(_x(margin), _TOP - 9, label, "middle"))
    for index, (row, margin) in enumerate(bars):
        top, colour = _TOP + _LINE * index, "#2b7bba" if margin >= 1 else "#d95f02"
        shapes += (
            _text(_LABELS_END, top + 11, f"{row.work} / {row.against}", "end"),
            f'<path d="M{_TARGET} {top + 7}H{_x(margin)}" stroke="{colour}" stroke-width="12"/>',
            _text(_NOTES, top + 11, f"{figure(row.ratio)}x ({row.target})", "start"),
        )
    frame = f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="11" fill="#222"'
    return "\n".join((f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *shapes, "</svg>\n"))


def _x(margin: float) -> int:
    """On a logarithmic scale, cut off at the outer ticks."""
    return round(_TARGET + _DOUBLING * math.log2(min(max(margin, min(_TICKS)), max(_TICKS))))


def _text(x: int, y: int, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
