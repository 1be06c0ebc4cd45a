"""Histograms of whole numbers, small whatever their size. Each is a mapping from a bin to its count.

A bin is named by its highest value. Up to 100 every number has its own, and from there a bin keeps two
digits: 110 holds 101 to 110. So a round amount, such as 60 or 2,500, never falls inside one.
"""

from collections.abc import Mapping
from functools import lru_cache


@lru_cache(maxsize=4096)  # every request asks, mostly for the same few values
def bin_of(value: int) -> int:
    return value if value <= 100 else value + -value % _width(value)


def count_above(histogram: Mapping[int, int], value: int, highest: int) -> float:
    """No value in the histogram is above `highest`. Those in one bin are taken to be spread evenly."""
    own = bin_of(value)
    above = sum(count for each, count in histogram.items() if each > own)
    top, below = min(own, highest), own - _width(own)
    return above + (histogram.get(own, 0) * (top - value) / (top - below) if value < top else 0)


def highest_but(histogram: Mapping[int, int], exceptions: float) -> int:
    """The highest bin once that many values are left out from the top, or 0 if none are left."""
    seen = 0
    for each in sorted(histogram, reverse=True):
        seen += histogram[each]
        if seen > exceptions:
            return each
    return 0


def _width(value: int) -> int:
    return int(10 ** max(len(str(value - 1)) - 2, 0))
