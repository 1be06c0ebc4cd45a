"""The counter that a login rule keeps for a name, an address or a device."""

from dataclasses import dataclass

from ..core.operations import CounterResult, LockoutOptions, Operation, counter_key
from ..core.text import digest
from ..policy.logins import LoginLimit

_NOT_READ = CounterResult(0, 0, 0)


@dataclass(slots=True, eq=False)
class LoginCounter:
    limit: LoginLimit
    key: str
    operation: Operation
    result: CounterResult = _NOT_READ

    def then(self, action: int) -> Operation:
        """The operation that follows up the one which gave `result`."""
        return self.operation._replace(action=action, charged_at=self.result.at)


def login_counter(limit: LoginLimit, action: int, tag: str, client: str, device: str = "") -> LoginCounter:
    """`tag` is name_tag() of the name, and `client` is the address as a subject id."""
    owner = {"username+ip": (tag, device or client), "ip": (client,), "username": (tag,)}[limit.per]
    options = LockoutOptions(
        attempt_by=int.from_bytes(digest(tag, client).encode()[:6]),
        first_lock=limit.first_lock,
        longest_lock=limit.longest_lock,
        private=limit.per == "username+ip",
    )
    key = counter_key(digest(*owner), digest(limit.name, limit.shadow, size=6))
    return LoginCounter(limit, key, Operation(limit.spec, action, 1, lockout=options))
