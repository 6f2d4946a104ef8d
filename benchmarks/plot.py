"""A plain SVG plot."""

import math

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 640, 340, 60, 620, 16, 290
COLOURS = "#0b62c4", "#c2410c"


def scatter(series, level, x_title, y_title):
    """Named lists of (x, y), each joined by a line, under a named horizontal `level`."""
    points = [point for line in series.values() for point in line]
    x_ticks, y_ticks = _ticks([x for x, _ in points]), _ticks([level[1], *(y for _, y in points)])

    def across(x):
        return round(LEFT + (RIGHT - LEFT) * (x - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]), 1)

    def down(y):
        return round(BOTTOM - (BOTTOM - TOP) * (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for x in x_ticks:
        parts += [f'<path d="M{across(x)} {TOP}V{BOTTOM}" stroke="#ddd"/>', _text(across(x), BOTTOM + 18, f"{x:g}")]
    for y in y_ticks:
        parts += [f'<path d="M{LEFT} {down(y)}H{RIGHT}" stroke="#ddd"/>', _text(LEFT - 20, down(y) + 4, f"{y:g}")]
    parts += [
        _text((LEFT + RIGHT) / 2, HEIGHT - 10, x_title),
        f'<g transform="rotate(-90)">{_text(-(TOP + BOTTOM) / 2, 16, y_title)}</g>',
        f'<path d="M{LEFT} {down(level[1])}H{RIGHT}" stroke="#555" stroke-dasharray="5 4"/>',
        _text(LEFT + 24, down(level[1]) - 6, level[0]),
    ]
    for (name, line), colour in zip(series.items(), COLOURS, strict=False):
        placed = [(across(x), down(y)) for x, y in sorted(line)]
        path = " ".join(f"{x},{y}" for x, y in placed)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>' for x, y in placed]
        parts += [_text(min(x, RIGHT - 36), y + 20, name, colour) for x, y in placed[-1:]]
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif">'
    return "\n".join([opening, *parts, "</svg>"])


def _ticks(values):
    """Round numbers that enclose the values."""
    rough = (max(values) - min(values) or 1) / 6
    power = 10 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    return [step * n for n in range(math.floor(min(values) / step - 0.2), math.ceil(max(values) / step + 0.2) + 1)]


def _text(x, y, text, colour="#222"):
    return f'<text x="{x}" y="{y}" font-size="13" text-anchor="middle" fill="{colour}">{text}</text>'
