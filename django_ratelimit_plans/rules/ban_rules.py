"""A ban rule in the form that responses use."""

from dataclasses import dataclass

from ..core.operations import SLIDING_LOG, LimitSpec
from ..core.rates import parse_duration, parse_rate
from ..core.statuses import parse_statuses
from ..core.text import digest
from ..models import BanRule


@dataclass(frozen=True, slots=True)
class ParsedBanRule:
    pk: int
    name: str
    endpoint: str  # empty for the whole site
    statuses: frozenset[int]
    spec: LimitSpec
    per: str
    duration: int  # in milliseconds
    shadow: bool
    shadow_id: str  # tells a shadow rule's counters and refusals from those of its other forms

    @property
    def logged_as(self) -> str:
        return f"ban:{self.name}"


def parse_ban_rule(row: BanRule) -> ParsedBanRule:
    row.clean_alone()
    rate = parse_rate(row.rate)
    assert rate is not None
    form = digest(
        row.endpoint and row.endpoint.pk, row.on, rate.amount, rate.seconds, row.per, row.duration, size=6
    )
    return ParsedBanRule(
        row.pk,
        row.name,
        row.endpoint.slug if row.endpoint else "",
        parse_statuses(row.on),
        LimitSpec(SLIDING_LOG, rate.amount, rate.seconds * 1000, rate.amount),
        row.per,
        parse_duration(row.duration) * 1000,
        row.mode == "shadow",
        f"ban {row.pk} {form}" if row.mode == "shadow" else "",
    )
