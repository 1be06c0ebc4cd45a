"""A login rule in the form that attempts use."""

from dataclasses import dataclass

from ..core.operations import LOCKOUT, LimitSpec
from ..core.rates import parse_duration, parse_rate
from ..core.text import digest
from ..models import LoginRule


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
