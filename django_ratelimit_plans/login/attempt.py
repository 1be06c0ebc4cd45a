"""One login attempt. It is reserved before the password is checked, and ended afterwards.

The reservation is what keeps parallel guesses from outrunning the count. Each guess counts twice:

- Under the name as it was typed. These counters give the 429, and act the same for any name.
- Under each account that the name leads to. While one of these is locked, the password is not checked and the
  answer is that it was wrong. A 429 would tell a stranger that two names belong together.

A successful login makes three calls to the store: read the name's counters, reserve, and forgive.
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
from ..core.operations import CONSUME, FAIL, FORGIVE, REFUND, RESTART, Operations
from ..db.buffer import Buffer
from ..limiter.state import RequestState, state_of
from ..stores import Store
from . import devices, reporting
from .accounts import Login, LoginAccount, login_from, may_miss_accounts, request_of_login, similar_users
from .counters import LoginCounter, LoginCounters

MAX_WAIT = 30.0  # seconds to wait for the attempts ahead of this one to end

Ending = tuple[Store, Operations]


class Unfinished(Buffer[object, Ending]):
    """Retries the calls that end login attempts, if the store was down when the attempts ended.

    Until such a call is made the attempt's reservation stands, and other logins to the account would have to
    wait for it to expire.
    """

    name = "ends of login attempts"
    interval = retry_after = 100
    max_size = 1000

    def write(self, items: dict[object, Ending]) -> dict[object, Ending]:
        for key, (store, operations) in list(items.items()):
            try:
                store.run(operations)
            except StoreError:
                break
            del items[key]
        return items


unfinished = Unfinished()


class LoginRefused(BadRequest):
    """The middleware turns it into the 429. Django would take a PermissionDenied for a wrong password."""

    def __init__(self, refusal: Decision) -> None:
        super().__init__("Too many failed logins.")
        self.refusal = refusal


class Next(Enum):
    """What the backend must do after Attempt.reserve()."""

    CHECK_PASSWORD = auto()
    FAIL_UNCHECKED = auto()  # the account is locked, but not this name
    REFUSE = auto()  # with Attempt.refusal
    RETRY = auto()  # attempts that are still being checked hold the last places


class Attempt:
    def __init__(self, request: Any, names: tuple[str, ...], guess: int | None = None) -> None:
        """`request` may be None. `guess` is a hash of the credentials, if they hold a password."""
        self.request, self._names, self._guess = request_of_login(request), names, guess
        self.state = RequestState() if self.request is None else state_of(self.request)
        self.refusal: Decision | None = None
        self._deadline = time.monotonic() + MAX_WAIT
        self._locked_accounts: list[LoginAccount] = []
        self._reserved: list[LoginCounter] = []
        self._is_counted = False  # stays False if there are no rules, or no store answers

    @cached_property
    def login(self) -> Login:
        """Worked out in the thread that reserves, since the event loop does not know the tenant."""
        return login_from(self.request, next(iter(self._names), ""))

    @cached_property
    def _counters(self) -> LoginCounters:
        return LoginCounters(self.login, self._names, self.state.challenge_solved)

    def reserve(self) -> Next:
        try:
            step = self._reserve() if self._counters.rules else Next.CHECK_PASSWORD
        except StoreError:
            self.refusal = unavailable("login") if conf().on_store_failure == "deny" else None
            step = Next.CHECK_PASSWORD if self.refusal is None else Next.REFUSE
        if step is not Next.CHECK_PASSWORD:
            return step
        all_are_locked = self._locked_accounts and self._locked_accounts == self._counters.accounts
        return Next.FAIL_UNCHECKED if all_are_locked else step

    def if_admitted(self, user: Any) -> Any:
        """Returns the user, or None if that user's account is locked.

        A name may lead to several accounts. The password is then checked even if one is locked, so that the
        others can still log in.
        """
        return None if any(account.user in (None, user) for account in self._locked_accounts) else user

    def needs_challenge(self) -> bool:
        if any(rule.enforces("challenge") for rule in self._counters.rules):
            with suppress(StoreError):
                counters = self._counters.not_skipped(self._counters.of_name)
                return any(each.result.wait for each in counters if each.rule.enforces("challenge"))
        return False

    def fail(self) -> None:
        if self._guess is not None:
            self.state.failed_guesses = {**self.state.failed_guesses, self._guess: self._locked_accounts}
        if not self._reserved:
            return
        failures = {counter.key: counter.follow_up(FAIL) for counter in self._reserved}
        failures |= self._counters.tallies(FAIL)
        try:
            reply = self._counters.store.run(failures)
        except StoreError:
            # The call may have run. Ending the reservation is safe to repeat, but counting a failure is not,
            # so the failure goes to wherever logins are counted now.
            unfinished.add(object(), (self._counters.store, self._releases()))
            try:
                reply, self._counters.store = stores.run_for_login(failures)
            except StoreError:
                return
        for counter, result in zip(self._reserved, reply.results, strict=False):  # the tallies come last
            counter.result = result
        reporting.failed(self.login, self._counters.accounts, self._reserved, self._counters.store)

    def abandon(self) -> None:
        """Releases the reservation without counting a failure, for when a backend has raised an error."""
        self._end(self._releases())

    def succeed(self, user: Any) -> None:
        if not self._is_counted:
            return
        counters, operations = self._counters, dict(self._releases())
        own = [account for account in counters.accounts if account.user is None or account.user == user]
        # Failures are forgiven on the counters that this attempt has skipped, too.
        forgiven = [counter for counter in counters.of_accounts if counter.account in own]
        if not counters.name_has_failures():
            forgiven += counters.of_name  # which also ends the doubling of its locks
        elif self._may_forgive_name(user):
            forgiven += counters.of_name
            operations |= counters.tallies(FORGIVE)
        for counter in forgiven:
            operations[counter.key] = counter.operation._replace(action=FORGIVE, charged_at=counters.read_at)
        if self.request is not None and self.login.name:
            self.state.device_tags = tuple(devices.device_tags(self.login, each)[0] for each in (None, *own))
            operations |= devices.known_address_operations(RESTART, self.login, self.state.device_tags)
        self._end(operations)

    def _reserve(self) -> Next:
        counters = self._counters
        of_name = counters.not_skipped(counters.of_name)
        # One request may try the same guess twice, as an email address and then as a username.
        if self._guess is not None and self._guess in self.state.failed_guesses:
            self._is_counted, self._locked_accounts = True, self.state.failed_guesses[self._guess]
            return Next.CHECK_PASSWORD
        # A locked name is refused before the query that finds its accounts.
        if any(counter.stops for counter in of_name):
            return self._refuse(of_name)

        unlocked = [each for each in counters.of_accounts if each.account not in self._locked_accounts]
        of_accounts = counters.not_skipped(unlocked)
        if counters.reserve(of_name + of_accounts):
            self._reserved = [counter for counter in of_name + of_accounts if not counter.is_full]
            self._is_counted = True
            self._report_shadow(of_name + of_accounts)
            return Next.CHECK_PASSWORD
        if any(counter.stops for counter in of_name):
            return self._refuse(of_name)
        # That call may have shown that the address is known, in which case fewer counters apply.
        if counters.not_skipped(of_accounts) != of_accounts:
            return self._reserve()
        if locked := [counter for counter in of_accounts if counter.stops]:
            found = [*self._locked_accounts, *(counter.account for counter in locked)]
            self._locked_accounts = [account for account in counters.accounts if account in found]
            if self._locked_accounts == counters.accounts:
                reporting.refused(self.login, locked[0], locked[0].result.wait, counters.store)
            return self._reserve()
        return Next.RETRY if time.monotonic() < self._deadline else self._refuse(of_name + of_accounts)

    def _may_forgive_name(self, user: Any) -> bool:
        """Whether this successful login may clear the failures that are counted under its name.

        "SAM" and "sam" share the name's counters. Whoever owns "SAM" must not be able to wipe out their
        guesses at "sam" by logging in. The counters of the account "sam" would outlast that, but the rules
        per address and the CAPTCHA rules have only the name's.

        The search for similar users may scan the users' table, so it is the last resort.
        """
        accounts = self._counters.accounts
        if accounts and not may_miss_accounts():
            return all(each.user == user for each in accounts) and not self._counters.guessed_at_others()
        return bool(self.login.name) and all(each.pk == user.pk for each in similar_users(self.login.name))

    def _refuse(self, counters: list[LoginCounter]) -> Next:
        """Sets the refusal. It names a lock rather than a challenge, and gives the longest wait of
        any rule.
        """
        stopping = [each for each in counters if each.result.wait and each.operation.action == CONSUME]
        named = max(stopping, key=lambda each: (each.stops, each.rule.action == "lock", each.result.wait))
        wait = max(each.result.wait for each in stopping)
        self.refusal = reporting.refused(self.login, named, wait, self._counters.store)
        self._report_shadow(counters)
        return Next.REFUSE

    def _report_shadow(self, counters: list[LoginCounter]) -> None:
        full = {each.rule.name: each for each in reversed(counters) if each.is_full and each.rule.shadow}
        for counter in full.values():
            reporting.refused(self.login, counter, counter.result.wait, self._counters.store)

    def _releases(self) -> Operations:
        return {counter.key: counter.follow_up(REFUND) for counter in self._reserved}

    def _end(self, operations: Operations) -> None:
        try:
            if operations:
                self._counters.store.run(operations)
        except StoreError:
            unfinished.add(object(), (self._counters.store, operations))
