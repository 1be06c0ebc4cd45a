"""Bar charts, as the numbers that chart.html draws in SVG, and the traffic section of a limit's page."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from django.http import HttpRequest
from django.utils.formats import number_format
from django.utils.translation import gettext

from ...identity.users import labels_of
from ...insights.traffic.estimates import (
    describe_estimate,
    describe_need,
    describe_range,
    describe_suggestion,
    why_unrecorded,
)
from ...insights.traffic.report import PERCENTS, SLIDING, TrafficReport
from ...models import Limit
from ...models.describing import describe_number
from ...rules.cache import rule_cache
from ..base import BaseAdmin, has_perms

WIDTH, HEIGHT = 6000, 1000
BARS = 25
MAX_NEAREST = 5


def bar_chart(columns: Sequence[tuple[str, int, int]], unit: object) -> dict[str, Any]:
    """Each column is a label, a value, and a second value that is stacked on it."""
    top, pitch = _round_up(max(first + second for _, first, second in columns)), WIDTH // len(columns)
    bars = []
    for index, (label, first, second) in enumerate(columns):
        # A value above 0 gets at least a thin bar, so that one refusal shows beside a flood.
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


def traffic_section(admin: BaseAdmin, request: HttpRequest, limit: Limit) -> dict[str, Any]:
    """The context for traffic.html.

    It describes the limit in force, whatever has been typed into the form.
    """
    rules = rule_cache.rulebook().stored.rules
    rule = next((rule for rule in rules if rule.pk == limit.pk and rule.spec), None)
    if rule is None:
        return {"suggestion": why_unrecorded()}
    report = TrafficReport(rule)
    section: dict[str, Any] = {"report": report, "suggestion": describe_suggestion(report)}
    if has_perms(request, "view_customer"):
        section["nearest"] = _nearest(admin, report)
    if report.estimate(report.spec.amount).refused is not None:
        half = report.spec.amount // 2
        section |= {
            "at_half": gettext("If the amount were halved, to %(amount)s: %(estimate)s")
            % {"amount": describe_number(half), "estimate": describe_estimate(report, half, rule.soft)},
            "chart": _refusals_by_amount(report),
            "needs": [
                (
                    number_format(need.percent),
                    describe_need(need),
                    "" if need.amount is None else describe_range(report, need.amount),
                )
                for need in map(report.need, PERCENTS)
            ],
            "is_upper_bound": report.spec.algorithm in SLIDING,
        }
    return section


def _round_up(value: int) -> int:
    """Rounds up to a number that reads well at the top of an axis, as does its half: 730 gives 800."""
    return next(
        top for power in count() for step in (2, 4, 6, 8, 10) if (top := int(step * 10**power)) >= value
    )


def _refusals_by_amount(report: TrafficReport) -> dict[str, Any]:
    """A chart of how many requests each lower amount would have refused.

    The chart ends at the highest use that was seen, which under a generous limit is far below its amount.
    """
    highest = report.highest_position()
    amounts = sorted({-(-highest * step // BARS) for step in range(1, BARS + 1)})
    columns = [(describe_number(amount), report.refused(amount), 0) for amount in amounts]
    if report.rule.soft:
        return bar_chart(columns, gettext("Requests past each amount (estimated)"))
    return bar_chart(columns, gettext("Requests refused under each amount (estimated)"))


def _nearest(admin: BaseAdmin, report: TrafficReport) -> list[tuple[str, int, bool]]:
    nearest = report.nearest()[:MAX_NEAREST]
    labels = labels_of([subject_id for subject_id, _ in nearest])
    return [
        (admin.customer_link(subject_id, labels.get(subject_id)), used, used > report.spec.capacity)
        for subject_id, used in nearest
    ]
