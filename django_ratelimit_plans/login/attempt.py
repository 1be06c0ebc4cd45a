"""One login attempt. It is reserved before the password is checked, and ended afterwards.

The reservation is what keeps parallel guesses from outrunning the count. A successful login makes at most
three calls to the store: is the address known, reserve, and forgive.
"""

import time
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from django.core.exceptions import BadRequest
from django.utils.functional import cached_property

from .. import stores
from ..conf import conf
from ..core.decision import Decision, unavailable
from ..core.errors import StoreError
from ..core.lockout import BUSY
from ..core.operations import (
    CONSUME,
    CONSUME_SHADOW,
    FAIL,
    FORCE,
    FORGIVE,
    PEEK,
    REFUND,
    RESTART,
    CounterResult,
    Operations,
)
from ..identity.address import client_of
from ..limiter.state import RequestState, state_of
from ..policy.cache import policy_cache
from ..policy.logins import ParsedLoginRule
from . import devices, reporting
from .counters import LoginCounter, login_counter
from .names import Login, accounts_named, name_tag, secret_tag
from .unfinished import unfinished

MAX_WAIT = 30.0  # seconds to wait for the attempts ahead of this one to end


class LoginRefused(BadRequest):
    """The middleware turns it into the 429. Django would take a PermissionDenied for a wrong password."""

    def __init__(self, refusal: Decision) -> None:
        super().__init__("Too many failed logins.")
        self.refusal = refusal


class Next(Enum):
    """What the backend must do after Attempt.reserve()."""

    CHECK_PASSWORD = auto()
    REFUSE = auto()  # with Attempt.refusal
    RETRY = auto()  # attempts that are still being checked hold the last places


class Attempt:
    def __init__(self, request: Any, name: str, guess: int | None = None) -> None:
        """`request` may be None. `guess` is a hash of the credentials, if they hold a password."""
        self._request, self._name = request, name
        self.state = state_of(request) if hasattr(request, "META") else RequestState()
        self.guess = guess
        self.refusal: Decision | None = None
        self._deadline = time.monotonic() + MAX_WAIT
        self._reserved: list[LoginCounter] = []
        self._to_forgive: list[LoginCounter] = []  # those on which it holds no reservation
        self._store = stores.get_store()  # or, in an outage, whichever store has taken the reservation

    @cached_property
    def login(self) -> Login:
        """Worked out in the thread that reserves, since the event loop does not know the tenant."""
        client = client_of(self._request.META).id if hasattr(self._request, "META") else ""
        return Login(self._request, self._name, name_tag(self._name), client)

    def reserve(self) -> Next:
        if not self._rules:
            return Next.CHECK_PASSWORD
        # A success also forgives failures on the counters that this attempt skips, so those are read too.
        keys = {counter.key for counter in self._counters}
        skipped = [each for rule in self._rules if (each := self._counter(rule, PEEK)).key not in keys]
        counters = [*self._counters, *skipped]
        try:
            reply, self._store = stores.run_for_login({each.key: each.operation for each in counters})
        except StoreError:
            self.refusal = unavailable("login") if conf().on_store_failure == "deny" else None
            return Next.CHECK_PASSWORD if self.refusal is None else Next.REFUSE
        for counter, result in zip(counters, reply.results, strict=True):
            counter.result = result

        full = [each for each in self._counters if each.result.wait and each.result.lock_status != BUSY]
        if reply.admitted:
            self._reserved = [each for each in self._counters if each not in full]
            self._to_forgive = skipped + full
        elif any(not each.rule.shadow for each in full):
            self._refuse(full)
        elif time.monotonic() < self._deadline:
            return Next.RETRY
        else:
            self._refuse(self._counters)
        for counter in full:
            if counter.rule.shadow:
                reporting.refused(self.login, counter, counter.result.wait, self._store)
        return Next.CHECK_PASSWORD if reply.admitted else Next.REFUSE

    def needs_challenge(self) -> bool:
        peeks = {each.key: each.follow_up(PEEK) for each in self._counters if each.rule.enforces("challenge")}
        with suppress(StoreError):
            return bool(peeks) and any(result.wait for result in self._peek(peeks))
        return False

    def fail(self) -> None:
        if self.guess is not None:
            self.state.failed_guesses |= {self.guess}
        if not self._reserved:
            return
        failures = {counter.key: counter.follow_up(FAIL) for counter in self._reserved}
        try:
            reply = self._store.run(failures)
        except StoreError:
            # The call may have run. Ending the reservation is safe to repeat, but counting a failure is not,
            # so the failure goes to wherever logins are counted now.
            endings = {counter.key: counter.follow_up(REFUND) for counter in self._reserved}
            unfinished.add(object(), (self._store, endings))
            try:
                reply, self._store = stores.run_for_login(failures)
            except StoreError:
                return
        for counter, result in zip(self._reserved, reply.results, strict=True):
            counter.result = result
        reporting.failed(self.login, self._reserved, self._store)

    def abandon(self) -> None:
        """For when the password could not be checked."""
        self._end({counter.key: counter.follow_up(REFUND) for counter in self._reserved})

    def succeed(self, user: Any) -> None:
        counters = [*self._reserved, *self._to_forgive]
        if self._may_forgive(user, counters):
            operations = {counter.key: counter.follow_up(FORGIVE) for counter in counters}
        else:
            operations = {counter.key: counter.follow_up(REFUND) for counter in self._reserved}
        if self.login.client and self.login.name:
            operations.update(devices.known_address_operation(RESTART, self.login))
            self.state.logged_in_as = self.login.name
        self._end(operations)

    @cached_property
    def _rules(self) -> list[ParsedLoginRule]:
        """The rules for which the attempt has what they count by."""
        has = {"username+ip": True, "ip": self.login.client, "username": self.login.name}
        return [rule for rule in policy_cache.rulebook().logins if has[rule.per]]

    @cached_property
    def _counters(self) -> list[LoginCounter]:
        """The counters on which the attempt needs room."""
        # One request may try the same guess twice, as an email address and then as a username.
        if self.guess in self.state.failed_guesses:
            return []
        rules, device = self._rules, ""
        # A known device skips the rules per address and per username, if a lock on the pair is enforced.
        own = [rule for rule in rules if rule.per == "username+ip"]
        if self.login.client and any(rule.enforces("lock") for rule in own):
            device = devices.devices_in_cookie(self.login.request).get(secret_tag(self.login.name), "")
            if device or self._is_known_address():
                rules = own
        return [self._counter(rule, self._action_for(rule), device) for rule in rules]

    def _counter(self, rule: ParsedLoginRule, action: int, device: str = "") -> LoginCounter:
        return login_counter(rule, action, self.login.tag, self.login.client, device)

    def _action_for(self, rule: ParsedLoginRule) -> int:
        if rule.action == "challenge" and self.state.challenge_solved:
            return FORCE
        return CONSUME_SHADOW if rule.shadow else CONSUME

    def _is_known_address(self) -> bool:
        with suppress(StoreError):
            return any(
                result.used for result in self._peek(devices.known_address_operation(PEEK, self.login))
            )
        return False

    def _may_forgive(self, user: Any, counters: list[LoginCounter]) -> bool:
        """Whoever owns "SAM" must not be able to wipe out their guesses at "sam" by logging in."""
        if not any(counter.result.used for counter in counters):
            return True
        name = self.login.name
        return bool(name) and all(account.pk == user.pk for account in accounts_named(name))

    def _refuse(self, counters: list[LoginCounter]) -> None:
        """Names a lock before a challenge, and gives a wait that outlasts every rule in the way."""
        stopping = [each for each in counters if each.result.wait and not each.rule.shadow]
        named = max(stopping, key=lambda each: (each.rule.action == "lock", each.result.wait))
        wait = max(each.result.wait for each in stopping)
        self.refusal = reporting.refused(self.login, named, wait, self._store)

    def _end(self, operations: Operations) -> None:
        try:
            if operations:
                self._store.run(operations)
        except StoreError:
            unfinished.add(object(), (self._store, operations))

    @staticmethod
    def _peek(operations: Operations) -> tuple[CounterResult, ...]:
        reply, _ = stores.run_for_login(operations)
        return reply.results
