"""Bar charts, as the numbers that chart.html draws in SVG."""

from collections.abc import Sequence
from typing import Any

WIDTH, HEIGHT = 6000, 1000


def bar_chart(columns: Sequence[tuple[str, int, int]]) -> dict[str, Any]:
    """Each column is a label, a value, and a second value that is stacked on it."""
    top, pitch = max(first + second for _, first, second in columns), WIDTH // len(columns)
    bars = []
    for index, (label, first, second) in enumerate(columns):
        # At least a sliver, so that one refusal shows beside a flood.
        low, high = (max(value * HEIGHT // top, 10) if value > 0 else 0 for value in (first, second))
        place = {
            "x": index * pitch,
            "low": low,
            "low_y": HEIGHT - low,
            "high": high,
            "high_y": HEIGHT - low - high,
        }
        bars.append({"label": label, "first": first, "second": second, **place})
    return {"bars": bars, "top": top, "width": pitch * 4 // 5, "from": columns[0][0], "to": columns[-1][0]}
