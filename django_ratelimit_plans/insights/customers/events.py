"""What has happened to a customer: their violations, and their latest refusal and failed login."""

from typing import NamedTuple

from django.utils.translation import gettext

from ...bans.gate import BLOCKED
from ...core import clock
from ...core.rates import DAY
from ...core.subjects import Subject
from ...db.times import to_milliseconds
from ...login.failures import failed_logins
from ...models import Violation
from ...models.base import primary
from ...models.describing import describe_moment, describe_number

MAX_LISTED = 10
LOGIN_RULES = ("login:", "challenge:")  # begin the names under which those are logged


class Event(NamedTuple):
    at: int
    sentence: str
    address: str
    name: str = ""  # of the limit or the rule, as it is logged
    cost: int = 0
    retry_at: int = 0

    @property
    def recent_address(self) -> str:
        """An older one may well be somebody else's by now."""
        return self.address if clock.now() - self.at < DAY * 1000 else ""


class Events(NamedTuple):
    refusal: Event | None
    login: Event | None


def violations_of(named: Subject, count: int = MAX_LISTED, **conditions: object) -> list[Violation]:
    """The latest first. Each query follows an index, which one with OR would not."""
    fields = {"subject": named.id, "address" if named.anonymous else "member": named.id.removeprefix("ip:")}
    newest = primary(Violation).filter(**conditions).order_by("-pk")
    rows = {row for field, value in fields.items() for row in newest.filter(**{field: value})[:count]}
    return sorted(rows, key=lambda row: (row.last_seen, row.pk), reverse=True)[:count]


def latest_events(named: Subject, **conditions: object) -> Events:
    # An address's page also lists what its users were refused, but those limits are not the address's own.
    rows = violations_of(named, 5 * MAX_LISTED, shadow=False, **conditions)
    rows = [row for row in rows if row.subject == named.id or not named.anonymous]
    refusal = next((_refusal(row) for row in rows if not row.limit_name.startswith(LOGIN_RULES)), None)
    logins = [_refused_login(row) for row in rows if row.limit_name.startswith(LOGIN_RULES)][:1]
    if failure := failed_logins.latest(named.id):
        text = gettext("A login failed on %(time)s, from %(address)s.")
        logins.append(Event(failure.at, text % _when_and_where(failure.at, failure.address), failure.address))
    return Events(refusal, max(logins, key=lambda event: event.at, default=None))


def _refusal(row: Violation) -> Event:
    at, name = round(to_milliseconds(row.last_seen)), row.limit_name
    if name == BLOCKED:
        cause = gettext("a block")
    elif name.startswith("ban:"):
        cause = gettext("the ban rule “%(name)s”") % {"name": name.removeprefix("ban:")}
    else:
        cause = gettext("the limit “%(name)s”") % {"name": name}
    text = gettext("Last refused on %(time)s, by %(cause)s.")
    if row.route:
        text = gettext("Last refused on %(time)s, by %(cause)s, for %(request)s.")
    values = {
        "time": describe_moment(at),
        "cause": cause,
        "request": f"{row.method} {row.route.removesuffix('$')}",
    }
    sentence = text % values
    if row.cost and row.cost > 1 and row.remaining is not None:
        amounts = {"cost": describe_number(row.cost), "left": describe_number(row.remaining)}
        sentence += " " + gettext("The call asked for %(cost)s, with %(left)s left.") % amounts
    return Event(
        at, sentence, row.address, name, row.cost or 0, at + row.retry_after * 1000 if row.retry_after else 0
    )


def _refused_login(row: Violation) -> Event:
    at = round(to_milliseconds(row.last_seen))
    if row.limit_name.startswith("challenge:"):
        text = gettext("A login was asked for a CAPTCHA on %(time)s, from %(address)s.")
    elif row.count:
        text = gettext("A login was refused by a lock on %(time)s, from %(address)s.")
    else:
        text = gettext("Too many failed logins started a lock on %(time)s, from %(address)s.")
    return Event(at, text % _when_and_where(at, row.address), row.address, row.limit_name)


def _when_and_where(at: int, address: str) -> dict[str, str]:
    return {"time": describe_moment(at), "address": address or gettext("an unknown address")}
