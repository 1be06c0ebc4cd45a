"""The counter that a login rule keeps for a name, an address or a device."""

from dataclasses import dataclass

from ..core.operations import CounterResult, LockoutOptions, Operation, counter_key
from ..core.text import digest
from ..policy.logins import ParsedLoginRule

_NOT_READ = CounterResult(0, 0, 0)


@dataclass(slots=True, eq=False)
class LoginCounter:
    rule: ParsedLoginRule
    key: str
    operation: Operation
    result: CounterResult = _NOT_READ

    def follow_up(self, action: int) -> Operation:
        """The operation that follows up the one which gave `result`."""
        return self.operation._replace(action=action, charged_at=self.result.at)


def login_counter(
    rule: ParsedLoginRule, action: int, tag: str, client: str, device: str = ""
) -> LoginCounter:
    """`tag` is name_tag() of the name, and `client` is the address as a subject id."""
    owner = {"username+ip": (tag, device or client), "ip": (client,), "username": (tag,)}[rule.per]
    options = LockoutOptions(
        attempt_by=int.from_bytes(digest(tag, client).encode()[:6]),
        first_lock=rule.first_lock,
        longest_lock=rule.longest_lock,
        private=rule.per == "username+ip",
    )
    key = counter_key(digest(*owner), digest(rule.name, rule.shadow, size=6))
    return LoginCounter(rule, key, Operation(rule.spec, action, 1, lockout=options))
