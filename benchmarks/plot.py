"""A plain SVG plot."""

import math

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 640, 380, 60, 620, 32, 330
COLOURS = "#0b62c4", "#c2410c", "#15803d"


def scatter(series, x_title, y_title, level=None):
    """Named lists of (x, y, label), each joined by a line. `level` is the name and height of a horizontal line."""
    series = {name: sorted(line) for name, line in series.items() if line}
    xs, ys, _ = zip(*(point for line in series.values() for point in line), strict=True)
    x_ticks, y_ticks = _ticks(xs), _ticks([*ys, level[1]] if level else ys)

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
    ]
    if level:
        parts.append(f'<path d="M{LEFT} {down(level[1])}H{RIGHT}" stroke="#555" stroke-dasharray="5 4"/>')
        parts.append(_text(LEFT + 24, down(level[1]) - 6, level[0]))
    for index, (name, line) in enumerate(series.items()):
        colour, placed = COLOURS[index], [(across(x), down(y), label) for x, y, label in line]
        path = " ".join(f"{x},{y}" for x, y, _ in placed)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        dx, dy = (18, 14) if index else (-18, -6)  # The first series' labels go on the other side from the rest.
        for x, y, label in placed:
            parts += [f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>', _text(x + dx, y + dy, label, colour)]
        parts.append(_text(LEFT + (RIGHT - LEFT) * (index + 1) / (len(series) + 1), TOP - 12, f"● {name}", colour))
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
