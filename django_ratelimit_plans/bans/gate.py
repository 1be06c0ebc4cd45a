"""The gate at which blocked and banned callers are refused, and each worker's copy of the bans.

Bans are rows. They stay out of the rulebook and of the store's list of changes, so that no number of them
makes a worker reload the rules. A counter in the store tells a worker when to read the rows that are new.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import Q

from .. import stores
from ..core import clock
from ..core.decision import Decision
from ..core.errors import StoreError
from ..core.operations import FIXED_WINDOW, FORCE, PEEK, LimitSpec, Operation, counter_key
from ..core.rates import DAY
from ..db.queries import SafeQuery, current_transaction
from ..db.times import to_datetime, to_milliseconds
from ..identity.caller import Caller
from ..identity.requests import client_of, match_of, sends_credentials
from ..limiter.evaluation import Evaluation
from ..limiter.query import Barrier
from ..models import Ban
from ..models.base import primary
from ..rules.cache import MAX_AGE
from ..rules.parsing import ParsedBanRule
from ..rules.rulebook import Rulebook

BLOCKED = "(blocked)"  # the limit name under which a block is logged

# Rows may commit out of order, and machines' clocks differ. So each read goes back a little.
OVERLAP_ROWS = 100
OVERLAP_TIME = 60_000

_VERSION_KEY = counter_key("bans", "")
_VERSION = LimitSpec(FIXED_WINDOW, 1, 30 * DAY * 1000, 1)


def live_bans() -> Any:
    """The rows of the bans that are in force."""
    return primary(Ban).filter(expires_at__gt=to_datetime(clock.now()), lifted_at=None, rule__mode="enforce")


class ActiveBan(NamedTuple):
    rule: ParsedBanRule
    subject: str
    until: int


class ActiveBans:
    """This worker's copy of the bans that have not ended."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        # When each ban ends, by rule and subject. There are two tables because a ban on an address can be
        # checked before the caller is authenticated.
        self.on_addresses: dict[tuple[int, str], int] = {}
        self.on_customers: dict[tuple[int, str], int] = {}
        self._query = SafeQuery("Cannot read the bans, so those that this worker knows of apply.")
        self._last_poll: int | None = None
        self._version: object = None
        self._last_pk: int | None = None
        self._read_at = self._swept_at = 0

    def __len__(self) -> int:
        return len(self.on_addresses) + len(self.on_customers)

    def find(self, rules: Iterable[ParsedBanRule], subject: str, now: int) -> ActiveBan | None:
        """The ban on the subject that ends last."""
        table, found = self._table_for(subject), None
        for rule in rules:
            if (until := table.get((rule.pk, subject), 0)) > (found.until if found else now):
                found = ActiveBan(rule, subject, until)
        return found

    def add(self, rule_pk: int, subject: str, until: int) -> None:
        self._table_for(subject)[rule_pk, subject] = until

    def remove(self, rule_pk: int, subject: str, until: int) -> None:
        """Removes the ban that ends at `until`. A later ban on the same subject is left alone."""
        if self._table_for(subject).get((rule_pk, subject)) == until:
            self._table_for(subject).pop((rule_pk, subject), None)

    def announce(self) -> None:
        """Tells other workers to read the rows again. Call it once a change has been committed."""
        with suppress(StoreError):  # while it is down, workers read the rows at every poll
            stores.run_without_fallback({_VERSION_KEY: Operation(_VERSION, FORCE, 1)})

    def poll(self, poll_time: int) -> None:
        """Reads the rows if they may have changed. A second call with the same time does nothing."""
        if poll_time == self._last_poll:
            return
        self._last_poll, version = poll_time, _read_version()
        if version is None or version != self._version or not 0 <= clock.now() - self._read_at < MAX_AGE:
            # A transaction may see an old snapshot, so what it reads is read again.
            self._version = version if self.read() and current_transaction() is None else None

    def read(self) -> bool:
        """Reads the rows that have changed. Returns False on a failure."""
        now = clock.now()
        if (rows := self._query.read(lambda: self._changed_rows(now))) is None:
            return False
        for _, rule_pk, subject, expires_at, lifted_at in rows:
            (self.remove if lifted_at else self.add)(rule_pk, subject, int(to_milliseconds(expires_at)))
        self._last_pk, self._read_at = max([self._last_pk or 0, *(row[0] for row in rows[-1:])]), now
        if not 0 <= now - self._swept_at < MAX_AGE:
            self.sweep(now)
        return True

    def sweep(self, now: int) -> None:
        self._swept_at = now
        for table in (self.on_addresses, self.on_customers):
            for key in [key for key, until in table.copy().items() if until <= now]:
                table.pop(key, None)

    def _changed_rows(self, now: int) -> list[Any]:
        rows = primary(Ban).values_list("pk", "rule", "subject", "expires_at", "lifted_at").order_by()
        if self._last_pk is None:
            newest = list(rows.order_by("-pk")[:1])
            return sorted(
                [*newest, *rows.filter(expires_at__gt=to_datetime(now), lifted_at=None)], key=itemgetter(0)
            )
        lifted = Q(lifted_at__gte=to_datetime(self._read_at - OVERLAP_TIME))
        return sorted(rows.filter(Q(pk__gt=self._last_pk - OVERLAP_ROWS) | lifted))

    def _table_for(self, subject: str) -> dict[tuple[int, str], int]:
        return self.on_addresses if subject.startswith("ip:") else self.on_customers


active_bans = ActiveBans()


def _read_version() -> object:
    """A value that changes with each announcement. None if the store cannot say."""
    if stores.store_kind() != "memory":  # a management command cannot announce a change in memory
        with suppress(StoreError):
            (result,) = stores.run_without_fallback({_VERSION_KEY: Operation(_VERSION, PEEK)}).results
            return result.used, result.used and result.at + result.reset
    return None


class Cause(NamedTuple):
    ban: ActiveBan | None = None
    blocked_until: float = 0  # by block rules; 0 if none covers the caller


class BlocksAndBans:
    """The gate that applies one rulebook's blocks and ban rules. limiter/hooks.py has its contract."""

    def __init__(self, book: Rulebook) -> None:
        self._blocks, self._allows, self._ban_rules = book.blocks, book.allows, book.enforced_ban_rules
        self._reads_bans = bool(book.ban_rules)  # a shadow rule's bans are read too, to be reported

    def barrier(self, evaluation: Evaluation) -> Barrier | None:
        caller, now = evaluation.caller, evaluation.now
        ban = self._ban_on(caller, now) if self._ban_rules else None
        blocked_until: float = 0
        if self._blocks.until:
            blocked_until = self._blocks.covers_until(caller, not ban or _may_resolve(caller, ban))
        if (not ban and blocked_until <= now) or _is_logging_out(caller):
            return None
        until = max(blocked_until, ban.until if ban else 0)
        seconds = 0 if until == math.inf else clock.whole_seconds(int(until) - now)
        name = ban.rule.logged_as if ban else BLOCKED
        return Barrier(
            Decision(False, name, retry_after=seconds, reason="blocked"),
            is_by_address=ban is not None and ban.subject == caller.client.id,
            cause=Cause(ban, blocked_until if blocked_until > now else 0),
        )

    def bars_address(self, request: Any) -> bool:
        if not (self._ban_rules and active_bans.on_addresses):
            return False
        return active_bans.find(self._ban_rules, client_of(request.META).id, clock.now()) is not None

    def may_bar(self, request: Any) -> bool:
        is_anyone_named = self._blocks.until or (self._ban_rules and active_bans.on_customers)
        return bool(is_anyone_named) or self.bars_address(request)

    def refresh(self, poll_time: int) -> None:
        if self._reads_bans:
            active_bans.poll(poll_time)

    def _ban_on(self, caller: Caller, now: int) -> ActiveBan | None:
        ban = active_bans.find(self._ban_rules, caller.client.id, now) if active_bans.on_addresses else None
        if ban is None and active_bans.on_customers and caller.identified:
            ban = active_bans.find(self._ban_rules, caller.subject.id, now)
        is_allowed = (
            ban and self._allows.until and self._allows.covers(caller, now, _may_resolve(caller, ban))
        )
        return None if is_allowed else ban


def gate_for(book: Rulebook) -> BlocksAndBans | None:
    return BlocksAndBans(book) if book.blocks.until or book.ban_rules else None


def cause_of(evaluation: Evaluation) -> Cause:
    cause = evaluation.barrier and evaluation.barrier.cause
    return cause if isinstance(cause, Cause) else Cause()


def _is_logging_out(caller: Caller) -> bool:
    """Whether the request ends a session, which a blocked user must be able to do, as on a shared computer.

    A request with a token is not let through, because its answer would show whether the token is valid.
    """
    if (match := match_of(caller.request)) is None or sends_credentials(caller.request):
        return False
    # Django, allauth and dj-rest-auth each have a class of this name.
    classes = [each.__name__ for each in getattr(match.func, "view_class", object).__mro__]
    is_headless = caller.request.method == "DELETE" and "SessionView" in classes  # allauth's API
    return (match.url_name == "logout" or "LogoutView" in classes or is_headless) and caller.user is not None


def _may_resolve(caller: Caller, ban: ActiveBan) -> bool:
    """Whether the SUBJECT resolver may be called for a banned caller.

    The resolver may look up an API key, which it must not do for a banned address that has no session.
    """
    return ban.subject != caller.client.id or caller.user is not None
