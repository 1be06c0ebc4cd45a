"""A login rule in the form that attempts use."""

from dataclasses import dataclass

from ..core.rates import parse_duration, parse_rate
from ..core.steps import LOCKOUT, Meter
from ..models import LoginRule


@dataclass(frozen=True, slots=True)
class LoginLimit:
    per: str
    action: str
    shadow: bool
    meter: Meter
    first_lock: int  # 0 for a challenge
    longest_lock: int

    @property
    def name(self) -> str:
        return f"{'login' if self.action == 'lock' else 'challenge'}:{self.per}"


def login_limit(row: LoginRule) -> LoginLimit:
    row.clean_alone()
    rate = parse_rate(row.rate)
    assert rate is not None
    locks = row.action == "lock"
    return LoginLimit(
        row.per,
        row.action,
        row.mode == "shadow",
        Meter(LOCKOUT, rate.amount, rate.seconds * 1000, rate.amount),
        parse_duration(row.lockout) * 1000 * locks,
        parse_duration(row.max_lockout) * 1000 * locks,
    )


def default_login_rules() -> list[LoginRule]:
    """These protect logins until the table has been read. The data migration stores the same ones."""
    rates = {"username+ip": "5/m", "ip": "20/m", "username": "50/h"}
    return [LoginRule(per=per, rate=rate) for per, rate in rates.items()]
