"""Keeping the rulebook and each subject's terms in memory, and in step with the database."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.db.models.signals import post_delete, post_migrate, post_save, pre_save
from django.dispatch import receiver

from .. import stores, testcase
from ..core import clock
from ..core.bounded import Bounded
from ..models import AccessRule, Assignment, Endpoint, Limit, LoginRule, Override, Plan
from ..models.base import primary
from ..models.lanes import reads
from .logins import default_login_rules
from .rulebook import Rulebook, load_rulebook
from .terms import NO_TERMS, Terms, load_terms

T = TypeVar("T")

POLL = 750  # how often a worker asks Redis what has changed
OLDEST = 55_000  # catches changes that sent no signal
OLDEST_IN_MEMORY = 1000  # without Redis, nothing tells us of another process's changes
MOST_SUBJECTS = 50_000
RULES = ""  # the topic for everything that is not about one subject


class Cached(Generic[T]):
    """Reloads in the background when half spent, and makes callers wait only when wholly spent."""

    __slots__ = ("_loading", "_patience", "loaded_at", "value")

    def __init__(self, value: T, patience: float) -> None:
        self.value = value
        self.loaded_at = -OLDEST
        self._patience = patience
        self._loading: Future[bool | None] | None = None

    def get(self, load: Callable[[], T], now: int, oldest: int) -> T:
        loading = self._loading
        if loading is None or loading.done():
            loading = self._loading = reads.submit(partial(self._load, load, now))
        if not 0 <= now - self.loaded_at < oldest:
            reads.result(loading, self._patience)
        return self.value

    def spent(self) -> "Cached[T]":
        """A new object, so that a load which began before the change cannot pass as fresh."""
        return Cached(self.value, self._patience)

    def _load(self, load: Callable[[], T], now: int) -> bool:
        self.value = load()
        self.loaded_at, self._patience, self._loading = (
            now,
            0.5,
            None,
        )  # now there is something to fall back on
        return True


class Policy:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.forget()

    def forget(self) -> None:
        self._book = Cached(Rulebook(login_rules=default_login_rules()), patience=5.0)
        self._terms: Bounded[str, Cached[Terms]] = Bounded(MOST_SUBJECTS)
        self._cursor = ""
        self._oldest = OLDEST
        self._now = self._polled_at = -OLDEST

    def warm(self) -> Rulebook | None:
        """The rulebook, if it can be had without I/O."""
        # Within a test only the fake clock ages anything, so that its query counts do not vary.
        now = self._now = clock.frozen if testcase.follow() else clock.now()
        book = self._book
        fresh = 0 <= now - self._polled_at < POLL and 0 <= now - book.loaded_at < self._oldest // 2
        return book.value if fresh else None

    def rulebook(self) -> Rulebook:
        if book := self.warm():
            return book
        now = self._now
        if not 0 <= now - self._polled_at < POLL:
            self._poll(now)
        return self.warm() or self._book.get(partial(load_rulebook, self._book.value), now, self._oldest)

    def terms(self, subject_id: str) -> Terms:
        """Call rulebook() first: that is where changes are noticed."""
        cached = self._terms.get(subject_id)
        if cached is None:
            if subject_id.startswith("ip:") and subject_id not in self._book.value.addresses:
                return NO_TERMS
            cached = Cached(NO_TERMS, patience=3.0)
        elif 0 <= self._now - cached.loaded_at < self._oldest // 2:
            return cached.value
        with self._lock:
            cached = self._terms.put(subject_id, self._terms.get(subject_id, cached))
        return cached.get(partial(load_terms, subject_id), self._now, self._oldest)

    def changed(self, topic: str) -> None:
        self._drop(topic)
        # The edit stands even if it cannot be announced: workers reload when Redis is back.
        with suppress(ImproperlyConfigured, stores.StoreError):
            stores.get_store().announce(topic)

    def _poll(self, now: int) -> None:
        self._oldest = OLDEST_IN_MEMORY if stores.in_memory() and not testcase.under_runner() else OLDEST
        try:
            cursor, topics = stores.get_store().news(self._cursor)
        except stores.StoreError:
            cursor, topics = "", []  # with no cursor, the first answer after the outage drops everything
        if topics is None:
            with self._lock:
                self._book = self._book.spent()
                for cached in self._terms.values():
                    cached.loaded_at = -OLDEST
        for topic in set(topics or ()):
            self._drop(topic)
        self._cursor, self._polled_at = cursor, now

    def _drop(self, topic: str) -> None:
        with self._lock:
            if topic == RULES:
                self._book = self._book.spent()
            elif topic in self._terms or topic.startswith("ip:"):
                self._terms.put(topic, self._terms.get(topic, Cached(NO_TERMS, patience=3.0)).spent())


policy = Policy()


def _on_commit(topic: str, using: str) -> None:
    if testcase.follow():  # a test's transaction never commits
        policy.changed(topic)
    else:
        transaction.on_commit(partial(policy.changed, topic), using)


def _rule_changed(using: str, **kwargs: object) -> None:
    _on_commit(RULES, using)


def _note_former_subject(sender: Any, instance: Any, **kwargs: object) -> None:
    stored = primary(sender).filter(pk=instance.pk).values_list("subject", flat=True)
    instance._former_subject = stored.first() if instance.pk else None


def _subject_changed(instance: Any, using: str, **kwargs: object) -> None:
    for subject_id in {instance.subject, getattr(instance, "_former_subject", "") or instance.subject}:
        _on_commit(subject_id, using)


for _signal in (post_save, post_delete):
    for _model in (Plan, Endpoint, Limit, LoginRule, AccessRule):
        _signal.connect(_rule_changed, _model)
    for _owned in (Assignment, Override):
        _signal.connect(_subject_changed, _owned)
        pre_save.connect(_note_former_subject, _owned)


@receiver(
    [testcase.changed, post_migrate]
)  # a TransactionTestCase sends post_migrate as it empties the tables
def _start_afresh(**kwargs: object) -> None:
    policy.forget()
