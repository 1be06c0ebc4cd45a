"""Parsing the rows of limits, login rules and ban rules into the forms that requests use."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

from ..core.operations import LOCKOUT, SLIDING_LOG, LimitSpec
from ..core.rates import Rate, parse_duration, parse_rate
from ..core.specs import build_spec, parse_percents, parse_statuses
from ..core.text import digest
from ..identity.keys import parse_key
from ..limiter.rule import Rule
from ..models import BanRule, Limit, LoginRule


def stored_rule(row: Limit) -> Rule:
    endpoint = row.endpoint
    return Rule(
        name=row.name,
        spec=build_spec(parse_rate(row.rate), row.algorithm, row.burst),
        per=parse_key(row.per),
        source="plan" if row.plan else "everyone",
        endpoint=endpoint.slug,
        plan=row.plan.slug if row.plan else None,
        counts=row.counts,
        refund_on=parse_statuses(row.refund_on),
        shadow=row.mode == "shadow",
        soft=row.mode == "soft",
        max_overage=row.max_overage if row.mode == "soft" else None,
        per_seat=row.per_seat,
        alert_at=parse_percents(row.alert_at),
        message=row.message,
        sheds_load=row.status == 503,
        needs_payment=row.status == 402,
        pk=row.pk,
        chosen_algorithm=row.algorithm,
        counter_name=row.counter_name,
        shadow_id=shadow_id_of(row),
        plan_pk=row.plan.pk if row.plan else None,
        endpoint_form=digest(
            endpoint.pk,
            endpoint.paths,
            endpoint.views,
            endpoint.methods,
            endpoint.exempt,
            row.counts == "cost" and endpoint.cost,
        ),
    )


def shadow_id_of(row: Limit) -> str:
    """Identifies a shadow limit since the last edit that reset its report. It is empty for other limits.

    The time is cut to milliseconds, as it is in a JSON dump.
    """
    since = row.shadow_since if row.mode == "shadow" else None
    return f"{row.pk} {since.timestamp():.6f}"[:-3] if since else ""


def present_names(limits: Iterable[Limit]) -> dict[str, str]:
    """Maps each former name to its limit's present name.

    If two limits had a name, the more recent one wins.
    """
    former = [(age, name, limit.name) for limit in limits for age, name in enumerate(_former_names(limit))]
    return {name: present for _, name, present in sorted(former, reverse=True)}


@dataclass(frozen=True, slots=True)
class _ParsedProtection:
    """What login rules and ban rules have in common."""

    per: str
    spec: LimitSpec
    shadow: bool
    shadow_id: str  # changes when a shadow rule is edited, so that its counters and report start afresh


@dataclass(frozen=True, slots=True)
class ParsedLoginRule(_ParsedProtection):
    action: str  # "lock" or "challenge"
    first_lock: int  # in milliseconds, and 0 for a challenge
    longest_lock: int

    @property
    def name(self) -> str:
        return f"{'login' if self.action == 'lock' else 'challenge'}:{self.per}"

    def enforces(self, action: str) -> bool:
        return self.action == action and not self.shadow


def parse_login_rule(row: LoginRule) -> ParsedLoginRule:
    rate = _checked_rate(row)
    locks = row.action == "lock"
    form = digest(row.per, row.action, rate.amount, rate.seconds, row.lockout, row.max_lockout, size=6)
    return ParsedLoginRule(
        per=row.per,
        spec=LimitSpec(LOCKOUT, rate.amount, rate.seconds * 1000, rate.amount),
        shadow=row.mode == "shadow",
        shadow_id=f"login {row.pk} {form}" if row.mode == "shadow" else "",
        action=row.action,
        first_lock=parse_duration(row.lockout) * 1000 if locks else 0,
        longest_lock=parse_duration(row.max_lockout) * 1000 if locks else 0,
    )


def default_login_rules() -> list[LoginRule]:
    """Returns the rules that protect logins until a site changes them, and while the table is unread."""
    return [
        LoginRule(per="username+ip", rate="5/m"),
        LoginRule(per="ip", rate="20/m"),
        LoginRule(per="username", rate="50/h"),
    ]


@dataclass(frozen=True, slots=True)
class ParsedBanRule(_ParsedProtection):
    pk: int
    name: str
    endpoint: str  # empty for the whole site
    statuses: frozenset[int]
    duration: int  # in milliseconds
    max_duration: int  # the same as `duration` if all bans are equal

    @property
    def logged_as(self) -> str:
        return f"ban:{self.name}"


def parse_ban_rule(row: BanRule) -> ParsedBanRule:
    rate = _checked_rate(row)
    # An empty max_duration adds nothing, so a shadow rule that is older than that field keeps its report.
    lengths = filter(None, (row.duration, row.max_duration))
    form = digest(
        row.endpoint and row.endpoint.pk, row.on, rate.amount, rate.seconds, row.per, *lengths, size=6
    )
    return ParsedBanRule(
        per=row.per,
        spec=LimitSpec(SLIDING_LOG, rate.amount, rate.seconds * 1000, rate.amount),
        shadow=row.mode == "shadow",
        shadow_id=f"ban {row.pk} {form}" if row.mode == "shadow" else "",
        pk=row.pk,
        name=row.name,
        endpoint=row.endpoint.slug if row.endpoint else "",
        statuses=parse_statuses(row.on),
        duration=parse_duration(row.duration) * 1000,
        max_duration=parse_duration(row.max_duration or row.duration) * 1000,
    )


def _checked_rate(row: LoginRule | BanRule) -> Rate:
    """Validates the row, which raw SQL may have changed, and returns its rate."""
    row.clean_alone()
    return cast(Rate, parse_rate(row.rate))  # clean_alone() refuses "unlimited"


def _former_names(limit: Limit) -> list[str]:
    """Returns the names that the limit has had, the latest first.

    Version 0.2.0 kept only the first name, in `counter_name`. A `counter_name` that has a space in it was
    generated, and was never a name.
    """
    return [
        *limit.former_names.split(),
        *([limit.counter_name] if len(limit.counter_name.split()) == 1 else []),
    ]
