"""What has happened to a customer: their violations, and their latest refusal and failed login."""

from typing import NamedTuple

from django.db.models import Q
from django.utils.translation import gettext

from ...bans.gate import BLOCKED
from ...core import clock
from ...core.rates import DAY
from ...core.subjects import Subject
from ...db.times import to_milliseconds
from ...identity.caller import NamedCaller
from ...limiter.query import REJECTED_CREDENTIALS
from ...login.reporting import failed_logins
from ...models import LoginRule, Violation
from ...models.base import primary
from ...models.describing import describe_moment, describe_number
from ...rules.cache import rule_cache
from ..dry_run import path_on

MAX_LISTED = 10
LOGIN_RULES = ("login:", "challenge:")  # the prefixes of a violation's `limit_name` for login rules
LOGIN_NAMES = [kind + per for kind in LOGIN_RULES for per in LoginRule.Per.values]
_IS_LOGIN = Q(limit_name__in=LOGIN_NAMES)
_ENFORCED = Q(shadow=False)


class Event(NamedTuple):
    at: int
    sentence: str
    address: str
    name: str = ""  # of the limit or the rule, as it is logged
    cost: int = 0  # 0 if a dry run of its route can tell what the call would cost today
    retry_at: int = 0
    method: str = ""
    route: str = ""
    member: str = ""  # who sent it, if that is not the customer in question
    had_bad_credentials: bool = False  # such calls have counters of their own
    endpoint: str = ""  # of the limit

    @property
    def recent_address(self) -> str:
        """The address, if the event is less than a day old. An older one may be somebody else's by now."""
        return self.address if clock.now() - self.at < DAY * 1000 else ""


class Events(NamedTuple):
    refusal: Event | None
    login: Event | None


def violations_of(named: Subject, *conditions: Q) -> list[Violation]:
    """The subject's latest violations, the latest first.

    It makes two queries, because one with OR would follow no index.
    """
    fields = {"subject": named.id, "address" if named.anonymous else "member": named.id.removeprefix("ip:")}
    newest = primary(Violation).filter(*conditions).order_by("-pk")
    rows = {row for field, value in fields.items() for row in newest.filter(**{field: value})[:MAX_LISTED]}
    return sorted(rows, key=lambda row: (row.last_seen, row.pk), reverse=True)[:MAX_LISTED]


def latest_events(customer: NamedCaller, listed: list[Violation]) -> Events:
    """The customer's latest refusal, and their latest failed or refused login.

    `listed` is the result of violations_of(). If it holds all their violations and none is of a login, the
    search for a refused login is skipped.
    """
    may_have_login = len(listed) == MAX_LISTED or any(
        row.limit_name.startswith(LOGIN_RULES) for row in listed
    )
    rows = violations_of(customer.named, _IS_LOGIN, _ENFORCED) if may_have_login else []
    logins = [_login_event(row) for row in rows[:1]]
    if failure := failed_logins.latest(customer.named.id):
        text = gettext("A login failed on %(time)s, from %(address)s.")
        if failure.by_email:  # any lock that followed is on the email address, and is not the reason
            text, logins = (
                gettext("A login with their email address failed on %(time)s, from %(address)s."),
                [],
            )
        logins.append(Event(failure.at, text % _when_and_where(failure.at, failure.address), failure.address))
    return Events(latest_refusal(customer), max(logins, key=lambda event: event.at, default=None))


def latest_refusal(customer: NamedCaller, **conditions: object) -> Event | None:
    """The customer's latest refusal.

    For a member who has had none, it may be a colleague's, by a limit that the organisation shares. For an
    address, it may be that of somebody who had signed in there.
    """
    named, wanted = customer.named, Q(**conditions) & ~_IS_LOGIN & _ENFORCED
    rows = violations_of(named, wanted)
    if not rows and customer.subject.id != named.id:
        shared = [rule.name for rule in rule_cache.rulebook().stored.rules if rule.per.text == "subject"]
        rows = violations_of(customer.subject, wanted & Q(limit_name__in=set(shared)))
    return _refusal_event(rows[0], named) if rows else None


def describe_logged_name(name: str) -> str:
    """A violation's `limit_name` in words.

    Anything but a limit is logged under a code, such as "ban:scan".
    """
    kind, _, rest = name.partition(":")
    if name.startswith(LOGIN_RULES) and rest in LoginRule.Per.values:
        text = gettext("Login lock, per %(per)s") if kind == "login" else gettext("CAPTCHA, per %(per)s")
        return text % {"per": LoginRule.Per(rest).label.lower()}
    if kind == "ban" and rest:
        return gettext("Ban: %(name)s") % {"name": rest}
    return {BLOCKED: gettext("Blocked"), Violation.OVERFLOW: gettext("Too many to list")}.get(name, name)


def _refusal_event(row: Violation, named: Subject) -> Event:
    at, name, route = round(to_milliseconds(row.last_seen)), row.limit_name, row.route.removesuffix("$")
    sender, label = (row.member, row.member_label) if row.member else (row.subject, row.label)
    is_from_other = sender != named.id and bool(row.member or named.anonymous)
    if name == BLOCKED:
        cause = gettext("a block")
    elif name.startswith("ban:"):
        cause = gettext("the ban rule “%(name)s”") % {"name": name.removeprefix("ban:")}
    else:
        cause = gettext("the limit “%(name)s”") % {"name": name}
    if not row.count:
        text = gettext("Banned on %(time)s, by %(cause)s.")
    elif row.route:
        text = gettext("Last refused on %(time)s, by %(cause)s, for %(request)s.")
    else:
        text = gettext("Last refused on %(time)s, by %(cause)s.")
    sentences = [text % {"time": describe_moment(at), "cause": cause, "request": f"{row.method} {route}"}]
    if row.cost and row.cost > 1 and row.remaining is not None:
        amounts = {"cost": describe_number(row.cost), "left": describe_number(row.remaining)}
        sentences.append(gettext("The call asked for %(cost)s, with %(left)s left.") % amounts)
    if row.key_hash.endswith(REJECTED_CREDENTIALS):
        sentences.append(gettext("Its token or password was not accepted. Such calls are counted apart."))
    if is_from_other:
        sentences.append(gettext("It came from %(member)s.") % {"member": label or sender})
    return Event(
        at,
        " ".join(sentences),
        "" if is_from_other else row.address,
        name,
        cost=row.cost if row.cost and (row.is_reservation or not route or path_on(route) != route) else 0,
        retry_at=at + row.retry_after * 1000 if row.retry_after else 0,
        method=row.method,
        route=row.route,
        member=sender if is_from_other else "",
        had_bad_credentials=row.key_hash.endswith(REJECTED_CREDENTIALS),
        endpoint=row.endpoint,
    )


def _login_event(row: Violation) -> Event:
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
