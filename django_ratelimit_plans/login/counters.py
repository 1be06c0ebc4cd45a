"""The counter that a login rule keeps for a name, an account, an address or a device."""

from dataclasses import dataclass

from ..core.lockout import BUSY
from ..core.operations import FORCE, CounterResult, LockoutOptions, Operation, counter_key
from ..core.text import digest
from ..rules.login_rules import ParsedLoginRule
from .accounts import Account

_NOT_READ = CounterResult(0, 0, 0)


@dataclass(slots=True, eq=False)
class LoginCounter:
    rule: ParsedLoginRule
    key: str
    operation: Operation
    account: Account | None = None  # None if it counts by the name as typed, or by the address
    result: CounterResult = _NOT_READ

    @property
    def is_full(self) -> bool:
        """Attempts that are still being checked do not make it so."""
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
    account: Account | None = None,
) -> LoginCounter:
    """`tag` is that of a name or an account, and `client` is the address as a subject id.

    Hosts share counters, or a client could multiply its guesses by them. But each host may have an "admin" of
    its own, so a success forgives only the failures on its host.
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
