"""A ban rule in the form that responses use.

From a Limit row to a Rule.

A login rule in the form that attempts use.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from ..core.operations import LOCKOUT, SLIDING_LOG, LimitSpec
from ..core.rates import parse_duration, parse_rate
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
    return f"{row.pk} {row.shadow_since.timestamp():.6f}" if row.mode == "shadow" and row.shadow_since else ""


def present_names(limits: Iterable[Limit]) -> dict[str, str]:
    """For each name that a limit has had, the one that it has now. The last to have had a name keeps it."""
    former = [(age, name, limit.name) for limit in limits for age, name in enumerate(_former_names(limit))]
    return {name: present for _, name, present in sorted(former, reverse=True)}


def _former_names(limit: Limit) -> list[str]:
    """Version 0.2.0 kept only the first, as the name of the counters. One that has a space was made up."""
    return [
        *limit.former_names.split(),
        *([limit.counter_name] if len(limit.counter_name.split()) == 1 else []),
    ]


@dataclass(frozen=True, slots=True)
class ParsedLoginRule:
    per: str
    action: str  # "lock" or "challenge"
    shadow: bool
    spec: LimitSpec
    first_lock: int  # in milliseconds, and 0 for a challenge
    longest_lock: int
    shadow_id: str = ""  # tells a shadow rule's counters and refusals from those of its other forms

    @property
    def name(self) -> str:
        return f"{'login' if self.action == 'lock' else 'challenge'}:{self.per}"

    def enforces(self, action: str) -> bool:
        return self.action == action and not self.shadow


def parse_login_rule(row: LoginRule) -> ParsedLoginRule:
    row.clean_alone()
    rate = parse_rate(row.rate)
    assert rate is not None
    locks = row.action == "lock"
    form = digest(row.per, row.action, rate.amount, rate.seconds, row.lockout, row.max_lockout, size=6)
    return ParsedLoginRule(
        row.per,
        row.action,
        row.mode == "shadow",
        LimitSpec(LOCKOUT, rate.amount, rate.seconds * 1000, rate.amount),
        parse_duration(row.lockout) * 1000 if locks else 0,
        parse_duration(row.max_lockout) * 1000 if locks else 0,
        f"login {row.pk} {form}" if row.mode == "shadow" else "",
    )


def default_login_rules() -> list[LoginRule]:
    """These protect logins until the table has been read. Migration 0002 stores the same ones."""
    return [
        LoginRule(per="username+ip", rate="5/m"),
        LoginRule(per="ip", rate="20/m"),
        LoginRule(per="username", rate="50/h"),
    ]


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
