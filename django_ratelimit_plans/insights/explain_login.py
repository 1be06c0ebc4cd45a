"""Why somebody cannot log in. A customer's page and the page that explains a login both ask here."""

from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.utils.translation import gettext

from ..adapters.frameworks import OUR_BACKEND, has_our_middleware, position_of
from ..conf import conf
from ..core.errors import StoreError
from ..core.subjects import Subject
from ..db.times import to_milliseconds
from ..identity.caller import NamedCaller
from ..identity.requests import client_at
from ..login.locks import Lock, current_locks
from ..login.reporting import failed_logins
from ..login.status import LoginStatus, login_status
from ..models import LoginRule
from ..models.describing import rough_duration
from ..rules.cache import rule_cache
from ..rules.names import evaluate_everywhere
from ..rules.parsing import parse_login_rule
from .customers.status import NextCall
from .dry_run import describe_barrier, describe_closed_account, may_bar_an_address


@dataclass
class LoginAnswer:
    causes: list[str] = field(default_factory=list)  # in the order in which a login meets them
    sentence: str = ""  # the first cause, or that none was found
    notes: list[str] = field(default_factory=list)
    rules: list[tuple[LoginRule, str]] = field(default_factory=list)  # each with a description of its counter
    locks: list[tuple[Lock, int]] | None = field(default_factory=list)  # None while the store is down


def explain_login(
    request: Any, customer: NamedCaller, address: str, *, is_guess: bool = False
) -> LoginAnswer:
    """Finds what stops the customer from logging in at that address.

    `address` may be empty. `is_guess` says that it comes from a failed login, and not from the person who
    asks. `request` is the admin's own request.
    """
    named, user, answer = customer.named, customer.user, LoginAnswer()
    if user is None and not named.anonymous:
        text = gettext("An organisation or a key does not log in. Ask about a user.")
        return LoginAnswer(sentence=describe_closed_account(customer) or text)
    address = named.id.removeprefix("ip:") if named.anonymous else address
    client = address and client_at(address).id
    is_unsure = not named.anonymous and (is_guess or not address)
    is_guarded = conf().enabled and has_our_middleware()
    if address and is_guarded:
        _add_refusals_of_visitor(answer, address)
    depends_on_address = is_guarded and may_bar_an_address()
    if conf().enabled and position_of(OUR_BACKEND, settings.AUTHENTICATION_BACKENDS) is not None:
        try:
            _add_locks(answer, login_status(request, user, client), client, has_name=bool(user))
            depends_on_address |= is_unsure and any(not lock.tag for lock, _ in current_locks())
        except StoreError:
            answer.locks = None
    if user is not None:
        answer.causes += _account_causes(customer)

    if is_unsure and depends_on_address:
        text = gettext("Some addresses are locked, banned or blocked. Ask for theirs, and enter it here.")
        if address:
            text = gettext(
                "Checked for %(address)s, where their last login failed. "
                "If they use another address, enter it here."
            ) % {"address": address}
        answer.notes.append(text)
    if answer.causes:
        answer.sentence = answer.causes[0]
    elif answer.locks is None:
        answer.sentence = gettext("Unknown: the counters cannot be reached.")
    elif not client and depends_on_address:
        answer.sentence = gettext("Their account is not locked.")
    elif client:
        text = gettext("No lock, ban or block stops a login from %(address)s now.")
        answer.sentence = text % {"address": address}
    else:
        answer.sentence = gettext("No lock, ban or block stops their login now.")
    if not answer.causes and user is not None and _last_tried_email(customer):
        answer.notes.insert(0, answer.sentence)
        text = gettext("They typed their email address, but this site wants their username, “%(name)s”.")
        answer.sentence = text % {"name": user.get_username()}
    return answer


def _last_tried_email(customer: NamedCaller) -> bool:
    failure, last_login = failed_logins.latest(customer.named.id), getattr(customer.user, "last_login", None)
    return bool(
        failure and failure.by_email and not (last_login and to_milliseconds(last_login) > failure.at)
    )


def _add_refusals_of_visitor(answer: LoginAnswer, address: str) -> None:
    """Adds what refuses an anonymous visitor at the address, since the login page is loaded by one."""
    visitor = NamedCaller(Subject(client_at(address).id))
    visitor.client = client_at(address)
    call = NextCall(visitor, None)
    if barrier := describe_barrier(call.customer_limits.evaluation):
        answer.causes.append(barrier)
    elif check := call.refusing() or next(iter(call.full_elsewhere), None):
        text = gettext(
            "The limit “%(name)s” refuses visitors from this address on “%(endpoint)s”. "
            "If that includes the login page, they cannot log in."
        )
        answer.notes.append(text % {"name": check.rule.name, "endpoint": check.rule.endpoint})


def _account_causes(customer: NamedCaller) -> list[str]:
    user, causes = customer.user, []
    if closed := describe_closed_account(customer):
        causes.append(closed)
    if hasattr(user, "has_usable_password") and not user.has_usable_password():
        causes.append(gettext("Their account has no password, so they can log in only in some other way."))
    if conf().enabled and (barrier := describe_barrier(evaluate_everywhere(customer))):
        causes.append(gettext("Logging in will not help. %(cause)s") % {"cause": barrier})
    return causes


def _add_locks(answer: LoginAnswer, status: LoginStatus, client: str, *, has_name: bool) -> None:
    answer.locks = sorted(
        status.locks, key=lambda each: (each[0].is_on_device, each[0].action != "lock", -each[1])
    )
    answer.causes += dict.fromkeys(_describe_lock(*each) for each in answer.locks[:5])
    book = rule_cache.rulebook()
    spares_devices = any(rule.per == "username+ip" and rule.enforces("lock") for rule in book.logins)
    if status.skipped:
        text = gettext(
            "They have logged in from this address before, so only their own failures there count."
        )
        answer.notes.append(text)
    if spares_devices and any(not lock.is_on_device for lock, _ in answer.locks):
        answer.notes.append(
            gettext("They may still get in from a browser that they have logged in with before.")
        )
    if any(lock.action == "challenge" for lock, _ in answer.locks):
        answer.notes.append(
            gettext("If your login page cannot show a CAPTCHA, they cannot log in until then.")
        )
    answer.rules = [
        (row, _describe_rule_state(row, status, bool(client), has_name)) for row in book.login_rows
    ]


def _describe_lock(lock: Lock, seconds: int) -> str:
    place = lock.client.removeprefix("ip:") or gettext("any new device")
    if lock.is_on_device:
        place = gettext("the browser that they used at %(address)s") % {"address": place}
    text = gettext("Logins from %(address)s are refused now by a lock, which ends in %(time)s.")
    if lock.action == "challenge":
        text = gettext("Logins from %(address)s need a CAPTCHA for the next %(time)s.")
    return text % {"address": place, "time": rough_duration(seconds)}


def _describe_rule_state(row: LoginRule, status: LoginStatus, has_address: bool, has_name: bool) -> str:
    rule = parse_login_rule(row)
    counters = [each for each in status.counters if each.rule == rule]
    locks = [each for each in status.locks if (each[0].per, each[0].action) == (rule.per, rule.action)]
    if rule.per != "username" and not has_address:
        state = gettext("It depends on the address.")
    elif rule.per != "ip" and not has_name:
        state = gettext("It depends on the name.")
    elif all(each in status.skipped for each in counters):
        state = gettext("It is skipped at this address.")
    else:
        values = {"used": max(each.result.used for each in counters), "limit": rule.spec.amount}
        state = gettext("%(used)s of %(limit)s failures.") % values
    return " ".join([*(_describe_lock(*each) for each in locks[:3] if not rule.shadow), state])
