"""Each worker's copy of the bans in force.

Bans are rows. They stay out of the rulebook and of the store's list of changes, so that no number of them
makes a worker reload the rules. A counter in the store tells a worker when to read the rows that are new.
"""

from collections.abc import Iterable
from contextlib import suppress
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import Q

from .. import stores
from ..core import clock
from ..core.errors import StoreError
from ..core.operations import FIXED_WINDOW, FORCE, PEEK, LimitSpec, Operation, counter_key
from ..core.rates import DAY
from ..db.queries import SafeQuery, current_transaction
from ..db.times import to_datetime, to_milliseconds
from ..models import Ban
from ..models.base import primary
from ..rules.ban_rules import ParsedBanRule
from ..rules.cache import MAX_AGE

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
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        # When each ends, by rule and subject. They are apart because only the second needs authentication.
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
        """Leaves a later ban alone."""
        if self._table_for(subject).get((rule_pk, subject)) == until:
            self._table_for(subject).pop((rule_pk, subject), None)

    def announce(self) -> None:
        """Call it once a change to the rows has been committed."""
        with suppress(StoreError):  # while it is down, workers read the rows at every poll
            stores.run_without_fallback({_VERSION_KEY: Operation(_VERSION, FORCE, 1)})

    def poll(self, poll_time: int) -> None:
        """Does nothing if it is called again with the same time."""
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
    if stores.store_kind() != "memory":  # which a management command cannot reach
        with suppress(StoreError):
            (result,) = stores.run_without_fallback({_VERSION_KEY: Operation(_VERSION, PEEK)}).results
            return result.used, result.used and result.at + result.reset
    return None
