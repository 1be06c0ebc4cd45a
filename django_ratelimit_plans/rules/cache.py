"""Keeping the rulebook and each subject's policy in memory, and in step with the database.

A save publishes a topic to the store when it commits: a subject's id, or RULES for everything else. Each
worker polls for topics, and reloads what they name when it next needs it. There is no lock here, so no
request ever waits for another one's query: it uses the old value while that is recent enough, and else
makes a query of its own.
"""

import math
import weakref
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.db import connections, transaction

from .. import stores
from ..core import clock, environment
from ..core.bounded import BoundedDict
from ..core.errors import StoreError
from ..db.queries import CommitHook, SafeQuery, app_alias, current_transaction
from .loading import load_rulebook, read_version, save_rules, saved_rules
from .parsing import default_login_rules
from .policy import EMPTY_POLICY, SubjectPolicy, policy_from, read_policy_rows, subjects_with_rows
from .rulebook import Rulebook

T = TypeVar("T")

RULES = ""  # the topic for all that is not about one subject; it is empty so that no subject can have it

# In milliseconds:
POLL_INTERVAL = 750
MAX_DELAY = 1000  # the manual promises that an edit reaches every request within this
MAX_AGE = 55_000  # so that a change which sent no signal arrives within a minute
MAX_AGE_IN_OUTAGE = 5000  # while the store cannot tell of changes, such as an upgrade that ends overage
RETRY_AFTER = 2000  # after a failed query, the last good value serves for this long

MAX_SUBJECTS = 50_000
# Most customers have no rows of their own. A busy worker reads the list of those who have, once a minute, and
# makes no query for the others. It does so only after this many such customers, and after one for every so
# many on the list, since reading that many ids takes less time than one query.
FEW_LOOKUPS, IDS_A_LOOKUP = 100, 200


class CachedValue(Generic[T]):
    """A rulebook or a policy, with the times until which it may be used.

    An edit replaces the whole CachedValue. A query that began before the edit then fills in the discarded
    one, and cannot pass as fresh.
    """

    __slots__ = (
        "fresh_until",
        "generation",
        "has_loaded",
        "is_uncommitted",
        "loading",
        "no_io_until",
        "unconfirmed_by",
        "usable_until",
        "value",
    )

    def __init__(self, value: T, usable_until: float = 0) -> None:
        self.value = value
        self.usable_until = usable_until  # until then, other threads use the value while one reloads it
        self.is_uncommitted = False  # only the transaction that made the change can read it
        self.loading = self.has_loaded = False
        self.fresh_until = 0
        self.no_io_until = 0  # until then the rulebook needs neither a poll nor a query
        self.generation = -1
        self.unconfirmed_by: object = None  # the transaction that read it, until another has read it too


class RuleCache:
    def __init__(self) -> None:
        self._generation = 0  # adding to it makes every cached value stale
        # The values for changes that are not yet committed, by connection and topic. The latest is last.
        self._uncommitted: dict[tuple[int, str], dict[CachedValue[Any], CommitHook]] = {}
        self._query = SafeQuery(
            "Cannot read the rate limit tables, so the last good rules apply. Has `migrate` been run?"
        )
        self.on_clear: list[Callable[[], None]] = []  # for what features keep beside the rules
        self.clear()

    def clear(self, **signal_arguments: object) -> None:
        self._generation += 1
        self._no_rules = Rulebook(login_rules=default_login_rules())
        self._rulebook = CachedValue(self._no_rules)
        self._subjects: BoundedDict[str, CachedValue[SubjectPolicy]] = BoundedDict(MAX_SUBJECTS)
        self._with_rows: CachedValue[Collection[str]] = CachedValue(())
        self._lookups = 0  # of customers who have no rows, since `_with_rows` was read
        for clear in self.on_clear:
            clear()
        self._cursor = ""
        self._last_poll = self._next_poll = self._last_news = 0
        self._known_as_of = 0  # when the latest poll that has ended began

    def warm_rulebook(self, now: int) -> Rulebook | None:
        """Returns the rulebook, or None if getting it would take a poll or a query."""
        cached = self._rulebook
        return cached.value if self._last_poll <= now < cached.no_io_until and not self._uncommitted else None

    def rulebook(self, now: int = 0, *, must_be_fresh: bool = False) -> Rulebook:
        now = now or clock.now()
        if book := self.warm_rulebook(now):
            return book
        now = environment.current.cache_time(now)
        if not self._last_poll <= now < min(self._next_poll, self._known_as_of + MAX_DELAY):
            self._poll(now)
        cached: CachedValue[Rulebook] = self._uncommitted_value(RULES) or self._rulebook
        previous = cached.value
        if not self._refresh(cached, partial(load_rulebook, previous), now, must_be_fresh):
            if not (cached.has_loaded or cached.is_uncommitted) and environment.current.may_query():
                cached.value = (previous is self._no_rules and saved_rules()) or previous
                cached.value.may_be_outdated = True
            self._postpone(cached, now)
        elif cached.value is not previous and not cached.is_uncommitted:
            save_rules(cached.value)
        if gate := cached.value.gate:
            gate.refresh(self._last_poll)
        fresh_until = cached.fresh_until if cached.generation == self._generation else 0
        cached.no_io_until = min(fresh_until, self._next_poll, self._known_as_of + MAX_DELAY)
        return cached.value

    def poll_now(self) -> Rulebook:
        """Polls at once, for a caller that must see an edit which another worker has just saved."""
        self._next_poll = self._rulebook.no_io_until = 0
        if not self._rulebook.has_loaded:  # do not wait out the pause after a failure
            self._rulebook.fresh_until = 0
        return self.rulebook(must_be_fresh=True)

    def confirmed_rulebook(self) -> Rulebook | None:
        """Returns the rules as of the database's latest revision, or None if it cannot be read.

        A poll is not enough for that, since a store that is down or in memory does not say what has changed.
        """
        if (version := self._query.read(read_version)) is None:
            # A test that may not use the database has no stored limits, which is no failure.
            return None if environment.current.may_query() else self.rulebook()
        self.drop_if_older(RULES, version)
        book = self.poll_now()
        return None if book.may_be_outdated else book

    def subject_policy(self, book: Rulebook, subject_id: str) -> SubjectPolicy:
        # This comes first, since it may replace the cached value.
        own = self._uncommitted_value(subject_id) if self._uncommitted else None
        cached = self._subjects.get(subject_id)
        may_have_none = cached is None or (cached.has_loaded and cached.value is EMPTY_POLICY)
        if own:
            cached = own
        elif cached is None:
            if subject_id.startswith("ip:") and subject_id not in book.addresses_with_policies:
                return EMPTY_POLICY
            cached = self._subjects.put(subject_id, CachedValue(EMPTY_POLICY))
        now = self._last_poll  # recent enough to age a policy by, and it saves reading the clock
        if now < cached.fresh_until and cached.generation == self._generation:
            return cached.value
        if cached.generation != self._generation:  # a change may have been missed at any time
            cached.usable_until = 0
        if may_have_none and not cached.is_uncommitted and (listed := self._list_without(subject_id, now)):
            cached.has_loaded, cached.fresh_until, cached.generation = (
                True,
                listed.fresh_until,
                listed.generation,
            )
            self._lookups += 1
            return EMPTY_POLICY
        if self._refresh(cached, lambda: policy_from(read_policy_rows(subject_id), book.plans, now), now):
            self._lookups += cached.value is EMPTY_POLICY
            return cached.value
        if not cached.has_loaded:  # so this is the default plan, or one that has changed since
            return replace(cached.value, is_known=not environment.current.may_query())
        self._postpone(cached, now)
        return cached.value

    def drop_if_older(self, topic: str, version: int) -> None:
        """Drops a value once the database shows a newer version, as its topic may never arrive."""
        cached = self._rulebook if topic == RULES else self._subjects.get(topic)
        if cached is None or cached.value.version < version:
            self._invalidate(topic)

    def changed(self, topic: str, using: str) -> None:
        """Announces a saved row.

        The saving transaction sees the change at once, and others once it commits.
        """
        connection = connections[using]
        on_commit = partial(self._publish, topic)
        if connection.in_atomic_block:
            key = (id(connection), topic)
            cached: CachedValue[Any] = CachedValue(self._rulebook.value if topic == RULES else EMPTY_POLICY)
            cached.is_uncommitted = True
            self._uncommitted.setdefault(key, {})[cached] = CommitHook(connection, on_commit)
            # Django has no hook for a rollback, but it lets go of the callback then, as it does on commit.
            weakref.finalize(on_commit, self._drop_uncommitted, key, cached).atexit = False
        transaction.on_commit(on_commit, using)

    def _list_without(self, subject_id: str, now: int) -> CachedValue[Collection[str]] | None:
        """Returns the list of the subjects that have rows, if it shows that this subject has none.

        It also returns None when the list is stale and too few lookups have been made to justify reading it
        again.
        """
        listed, generation = self._with_rows, self._generation
        if not (now < listed.fresh_until and listed.generation == generation):
            if self._lookups < max(FEW_LOOKUPS, len(listed.value) // IDS_A_LOOKUP):
                return None
            self._lookups = 0
            if (found := self._query.read(subjects_with_rows)) is None:
                return None
            listed = self._with_rows = CachedValue(found)
            listed.fresh_until, listed.generation = now + MAX_AGE, generation
        return None if subject_id in listed.value else listed

    def _uncommitted_value(self, topic: str) -> CachedValue[Any] | None:
        connection = environment.current.connection_for_rules(connections[app_alias()])
        key = (id(connection), topic)
        # An error's traceback can keep a callback alive, and so its value, after the transaction has ended.
        for cached, hook in reversed(self._uncommitted.get(key, {}).copy().items()):
            if connection.in_atomic_block and hook.is_pending(connection):
                return cached
            self._drop_uncommitted(key, cached)
            self._invalidate(topic)  # it may have committed, with its hook still to run
        return None

    def _drop_uncommitted(self, key: tuple[int, str], cached: CachedValue[Any]) -> None:
        values = self._uncommitted.get(key, {})
        if values.pop(cached, None) and not values:
            self._uncommitted.pop(key, None)

    def _publish(self, topic: str) -> None:
        self._invalidate(topic)
        # The edit stands even if Redis is down, as workers reload everything when it is back.
        with suppress(ImproperlyConfigured, StoreError):
            stores.get_store().publish_change(topic)

    def _invalidate(self, topic: str) -> None:
        if topic == RULES:
            usable_until = min(self._rulebook.usable_until, self._known_as_of + MAX_DELAY)
            self._rulebook = CachedValue(self._rulebook.value, usable_until)
        else:  # a value that has not loaded takes a query, even if no list has the subject yet
            cached = self._subjects.get(topic)
            self._subjects.put(topic, CachedValue(cached.value if cached else EMPTY_POLICY))

    def _poll(self, now: int) -> None:
        clock_went_back = now < self._last_poll - POLL_INTERVAL  # threads read it in any order
        self._last_poll, self._next_poll = now, now + POLL_INTERVAL
        try:
            cursor, topics = stores.get_store().changes_since(self._cursor)
        except StoreError:
            cursor = ""  # with no cursor, the first answer after the outage is None
            topics = [] if now - self._last_news < MAX_AGE_IN_OUTAGE else None
        if cursor or topics is None:
            self._last_news = now
        if topics is None or clock_went_back:
            self._generation += 1
            self._rulebook.no_io_until = 0
            self._rulebook.usable_until = min(self._rulebook.usable_until, self._known_as_of + MAX_DELAY)
        for topic in set(topics or ()):
            self._invalidate(topic)
        # These come last, since another thread takes them to mean that the changes have been acted on.
        self._cursor, self._known_as_of = cursor, now

    def _refresh(
        self, cached: CachedValue[T], load: Callable[[], T], now: int, must_be_fresh: bool = False
    ) -> bool:
        """Loads the value unless it is fresh, and returns False on a failure.

        While another thread is loading it the old value serves, except with `must_be_fresh`.
        """
        generation = self._generation
        is_fresh = now < cached.fresh_until and cached.generation == generation
        if is_fresh or (cached.loading and now < cached.usable_until and not must_be_fresh):
            return True
        cached.loading = True
        try:
            value = self._query.run(load) if cached.is_uncommitted else self._query.read(load)
        finally:
            cached.loading = False
        if value is None:
            return False
        # A transaction may see an old snapshot, or rows that it will roll back. So what one has read is
        # trusted only until the next poll, unless an earlier transaction has read the same.
        reader = current_transaction()
        is_confirmed = reader is None or (
            cached.unconfirmed_by not in (None, reader) and value == cached.value
        )
        cached.value, cached.generation = value, generation
        cached.has_loaded, cached.usable_until = True, now + MAX_AGE + MAX_DELAY
        cached.unconfirmed_by = None if is_confirmed else reader
        cached.fresh_until = now + MAX_AGE if is_confirmed else self._next_poll
        return True

    def _postpone(self, cached: CachedValue[Any], now: int) -> None:
        """Keeps the last good value for a while after a failed query."""
        cached.generation, cached.fresh_until = self._generation, now + RETRY_AFTER
        cached.usable_until = math.inf  # while the database is down, one thread at a time tries it


rule_cache = RuleCache()
