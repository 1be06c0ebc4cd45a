"""The counters that login rules keep for a name, an account, an address or a device.

LoginCounters finds those that one attempt meets, and reads them from the store.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from django.utils.functional import cached_property

from .. import stores
from ..core.algorithms import BUSY
from ..core.errors import StoreError
from ..core.operations import (
    CONSUME,
    CONSUME_SHADOW,
    FORCE,
    LOCKOUT,
    PEEK,
    CounterResult,
    LimitSpec,
    LockoutOptions,
    Operation,
    Operations,
    counter_key,
)
from ..core.text import digest
from ..rules.cache import rule_cache
from ..rules.parsing import ParsedLoginRule
from . import devices
from .accounts import Login, LoginAccount, accounts_for

_NOT_READ = CounterResult(0, 0, 0)


@dataclass(slots=True, eq=False)
class LoginCounter:
    rule: ParsedLoginRule
    key: str
    operation: Operation
    account: LoginAccount | None = None  # None if it counts by the name as typed, or by the address
    result: CounterResult = _NOT_READ

    @property
    def is_full(self) -> bool:
        """Whether failures have filled the counter. Attempts that are still being checked do not count."""
        asks = self.operation.action != FORCE
        return asks and bool(self.result.wait) and self.result.lock_status != BUSY

    @property
    def stops(self) -> bool:
        return self.is_full and not self.rule.shadow

    def follow_up(self, action: int) -> Operation:
        """The operation that follows up the one which gave `result`."""
        return self.operation._replace(action=action, charged_at=self.result.at)


def login_counter(
    rule: ParsedLoginRule,
    action: int,
    tag: str,
    client: str,
    host: str = "",
    device: str = "",
    account: LoginAccount | None = None,
) -> LoginCounter:
    """Builds a counter. `tag` is that of a name or an account, and `client` is the address as a subject id.

    Hosts share counters, or a client would get a fresh set of guesses on each host. But each host may have
    an "admin" of its own, so a success forgives only the failures on its host.
    """
    owner = {"username+ip": (tag, device or client), "ip": (client,), "username": (tag,)}[rule.per]
    options = LockoutOptions(
        attempt_by=int.from_bytes(digest(tag, client, host).encode()[:6]),
        first_lock=rule.first_lock,
        longest_lock=rule.longest_lock,
        private=rule.per == "username+ip",
    )
    key = counter_key(digest(*owner), digest(rule.name, rule.shadow_id or False, size=6))
    return LoginCounter(rule, key, Operation(rule.spec, action, 1, lockout=options), account)


class LoginCounters:
    def __init__(self, login: Login, names: tuple[str, ...], challenge_solved: bool) -> None:
        self._login, self._names, self._challenge_solved = login, names, challenge_solved
        # A rule is skipped if the login lacks what the rule counts by. Otherwise all logins without an
        # address, say, would share one counter.
        has = {"username+ip": login.name or login.client, "ip": login.client, "username": login.name}
        self.rules = [rule for rule in rule_cache.rulebook().logins if has[rule.per]]
        self.store = stores.get_store()  # or, in an outage, whichever store has answered
        self.read_at = 0  # the store's time at its last answer
        # A known device skips the rules per address and per username, if a lock on the pair is enforced.
        self._trusts_devices = any(rule.per == "username+ip" and rule.enforces("lock") for rule in self.rules)
        self._cookie = devices.devices_in_cookie(login.request) if self._trusts_devices else {}
        self._known_addresses: set[str] = set()  # the known_address_key() flags that were found set
        self._results: dict[str, CounterResult] = {}  # of the last call, by key

    @cached_property
    def accounts(self) -> list[LoginAccount]:
        """The accounts that the attempt's names lead to. Finding them takes a query."""
        return accounts_for(self._login.request, self._names)

    @cached_property
    def of_name(self) -> list[LoginCounter]:
        """The counters of the name and of the address, as they stand. Takes a call to the store."""
        counters = [self._counter(rule, None) for rule in self.rules]
        self._run(counters, {counter.key: counter.follow_up(PEEK) for counter in counters}, [None])
        return counters

    @cached_property
    def of_accounts(self) -> list[LoginCounter]:
        """The counters of the accounts, not yet read.

        CAPTCHA rules are left out. Showing an account's CAPTCHA would reveal that two names belong together,
        and requiring it without showing it would bar the owner.
        """
        rules = [rule for rule in self.rules if rule.per != "ip" and rule.action == "lock"]
        return [self._counter(rule, account) for account in self.accounts for rule in rules]

    def peek(self) -> list[LoginCounter]:
        """Every counter that the attempt could meet, as it stands."""
        counters = [*self.of_name, *self.of_accounts] if self.rules else []
        if self.rules and self.of_accounts:
            self._run(
                self.of_accounts, {each.key: each.follow_up(PEEK) for each in self.of_accounts}, self.accounts
            )
        return counters

    def not_skipped(self, counters: list[LoginCounter]) -> list[LoginCounter]:
        """Leaves out the counters per address and per username that a known device or address skips."""
        return [
            each for each in counters if each.rule.per == "username+ip" or not self._is_known(each.account)
        ]

    def reserve(self, counters: list[LoginCounter]) -> bool:
        operations = {counter.key: counter.operation for counter in counters}
        # The tallies are read along with the reservation, so that a success needs no call of its own for
        # them.
        if self.name_has_failures():
            operations |= self.tallies(PEEK)
        return self._run(counters, operations, self.accounts)

    def name_has_failures(self) -> bool:
        return any(counter.result.used for counter in self.of_name)

    def tallies(self, action: int) -> Operations:
        """Two counts of this address's failures under the name: at any account, and at this attempt's.

        "SAM" and "sam" share the name's counters, but may be two accounts. If the counts are equal, none of
        those failures was a guess at somebody else. They refuse nothing, and last as long as any failure.
        """
        if not self.accounts:
            return {}
        login, window = self._login, max(rule.spec.window for rule in self.rules)
        operation = Operation(LimitSpec(LOCKOUT, 1, window, 1), action, 1, charged_at=self.read_at)
        at_any = digest(login.host, size=6)
        at_these = digest(login.host, *(account.tag for account in self.accounts), size=6)
        owner = digest(login.tag, login.client)
        return {counter_key(owner, f"tally{each}"): operation for each in (at_any, at_these)}

    def guessed_at_others(self) -> bool:
        """Whether this address has failed at another account, under some spelling of the name."""
        tallies = self.tallies(PEEK)
        already_read = [self._results[key] for key in tallies if key in self._results]
        try:
            at_any, at_these = already_read or self.store.run(tallies).results
        except StoreError:
            return True
        return at_any.used != at_these.used

    def _run(
        self, counters: list[LoginCounter], operations: Operations, accounts: Sequence[LoginAccount | None]
    ) -> bool:
        """Runs the operations, stores each counter's result, and returns whether they were admitted.

        The same call reads whether the address is known for each of `accounts`, where None stands for the
        name.
        """
        tags = [tag for account in accounts for tag in devices.device_tags(self._login, account)]
        flags = devices.known_address_operations(PEEK, self._login, tags)
        reply, self.store = stores.run_for_login({**operations, **flags})
        results = self._results = dict(zip([*operations, *flags], reply.results, strict=True))
        for counter in counters:
            counter.result = results[counter.key]
        self._known_addresses.update(key for key in flags if results[key].used)
        self.read_at = reply.results[0].at
        return reply.admitted

    def _is_known(self, account: LoginAccount | None) -> bool:
        for tag in devices.device_tags(self._login, account):
            if tag in self._cookie or devices.known_address_key(self._login, tag) in self._known_addresses:
                return self._trusts_devices
        # Being known for a name says nothing of an account, if the name leads to several.
        return account is not None and len(self.accounts) == 1 and self._is_known(None)

    def _counter(self, rule: ParsedLoginRule, account: LoginAccount | None) -> LoginCounter:
        action = CONSUME_SHADOW if rule.shadow else CONSUME
        if rule.action == "challenge" and self._challenge_solved:
            action = FORCE
        login, cookie = self._login, self._cookie
        device = next((cookie[tag] for tag in devices.device_tags(login, account) if tag in cookie), "")
        return login_counter(rule, action, (account or login).tag, login.client, login.host, device, account)
