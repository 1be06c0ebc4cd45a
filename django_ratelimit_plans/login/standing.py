"""Where a customer stands under each login rule. It charges nothing."""

from typing import NamedTuple

from django.utils.translation import gettext

from .. import stores
from ..core.operations import PEEK
from ..core.subjects import Subject
from ..identity.subjects import find_user
from ..limiter.state import current_request
from ..models import LoginRule
from ..models.base import primary
from ..models.describing import rough_duration
from ..rules.login_rules import parse_login_rule
from .accounts import account_of
from .counters import login_counter
from .locks import Lock, current_locks, index_of
from .names import name_tag


class LoginStanding(NamedTuple):
    rules: list[tuple[LoginRule, str]]  # each with where it stands, in words
    locks: list[tuple[Lock, int]]
    answer: str


def login_standing(named: Subject, client: str) -> LoginStanding:
    """`client` is the address as a subject id, or empty. Raises StoreError while the store is down."""
    user, client = find_user(named.id), named.id if named.anonymous else client
    tags = [name_tag(user.get_username()), account_of(current_request.get(), user).tag] if user else []
    locks = locks_in_the_way(named.id if user else "", client)
    rules = [(row, _failures(row, tags, client)) for row in primary(LoginRule).exclude(mode="off")]
    if not locks:
        return LoginStanding(rules, locks, gettext("No lock stops this login now."))
    left = rough_duration(max(seconds for _, seconds in locks))
    return LoginStanding(
        rules, locks, gettext("Too many failed logins. The last lock ends in %(time)s.") % {"time": left}
    )


def locks_in_the_way(account: str, client: str) -> list[tuple[Lock, int]]:
    """The locks on an account, at an address or anywhere, and those on the address. Either may be empty."""
    on_account = current_locks(index_of(account)) if account else []
    on_address = current_locks(index_of(client)) if client else []
    return [
        *(each for each in on_account if not client or each[0].client in ("", client)),
        *(each for each in on_address if not account or not each[0].tag),
    ]


def _failures(row: LoginRule, tags: list[str], client: str) -> str:
    if row.per != "username" and not client:
        return gettext("It depends on the address.")
    if row.per != "ip" and not tags:
        return gettext("It depends on the name.")
    rule = parse_login_rule(row)
    counters = [login_counter(rule, PEEK, tag, client) for tag in tags or [""]]
    results = stores.run_without_fallback({each.key: each.operation for each in counters}).results
    values = {"used": max(result.used for result in results), "limit": rule.spec.amount}
    return gettext("%(used)s of %(limit)s failures") % values
