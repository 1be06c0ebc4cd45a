"""Bar charts, as the numbers that chart.html draws in SVG."""

from collections.abc import Sequence
from itertools import count
from typing import Any

WIDTH, HEIGHT = 6000, 1000


def bar_chart(columns: Sequence[tuple[str, int, int]], unit: object) -> dict[str, Any]:
    """Each column is a label, a value, and a second value that is stacked on it."""
    top, pitch = _round_up(max(first + second for _, first, second in columns)), WIDTH // len(columns)
    bars = []
    for index, (label, first, second) in enumerate(columns):
        # At least a sliver, so that one refusal shows beside a flood.
        low, high = (max(value * HEIGHT // top, 10) if value > 0 else 0 for value in (first, second))
        bars.append(
            {
                "label": label,
                "first": first,
                "second": second,
                "x": index * pitch,
                "low": low,
                "low_y": HEIGHT - low,
                "high": high,
                "high_y": HEIGHT - low - high,
            }
        )
    labels = [columns[min(len(columns) * step // 4, len(columns) - 1)][0] for step in range(5)]
    return {
        "bars": bars,
        "width": pitch * 4 // 5,
        "unit": unit,
        "ticks": [top, top // 2, 0],
        "labels": labels,
    }


def _round_up(value: int) -> int:
    """To a number that reads well at the top of an axis, and so does its half."""
    return next(
        top for power in count() for step in (2, 4, 6, 8, 10) if (top := int(step * 10**power)) >= value
    )
