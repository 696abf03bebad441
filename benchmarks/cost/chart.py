"""Draws the cost per step: python -m benchmarks.cost.chart FIGURES.json CHART.svg"""

import json
import sys
from pathlib import Path
from xml.sax.saxutils import escape

WIDTH, LABELS, PANEL, LONGEST, TOP, ROW = 760, 215, 270, 200, 62, 24
INK, OURS, OTHERS = "#1f2328", "#0969da", "#afb8c1"


def _text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


def draw(figures: dict) -> str:
    cases = {title: figures["cases"][title] for title in ("20 steps", "200 steps")}
    names = list(cases["20 steps"])
    scale = LONGEST / max(found["ratio"] for case in cases.values() for found in case.values())
    title, height = (
        "CPU per step, as a multiple of the hand-written loop (less is better)",
        TOP + ROW * len(names) + 8,
    )
    shapes = [_text(12, 24, title, 'font-size="15" font-weight="bold"')]
    for row, name in enumerate(names):
        shapes.append(_text(LABELS - 10, TOP + row * ROW + 13, name, 'text-anchor="end"'))
    for column, (heading, case) in enumerate(cases.items()):
        x = LABELS + column * PANEL
        shapes.append(_text(x, TOP - 10, f"Runs of {heading}", 'font-weight="bold"'))
        for row, name in enumerate(names):
            ratio, y = case[name]["ratio"], TOP + row * ROW
            colour = OURS if name.startswith("Surefoot") else OTHERS
            shapes.append(f'<rect x="{x}" y="{y}" width="{ratio * scale:.1f}" height="17" fill="{colour}"/>')
            shapes.append(_text(x + ratio * scale + 6, y + 13, f"{ratio:.1f}×"))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img" '
            f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{INK}">',
            f'<title>{title}</title><rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    Path(sys.argv[2]).write_text(draw(json.loads(Path(sys.argv[1]).read_bytes())), encoding="utf-8")
