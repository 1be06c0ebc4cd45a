"""The RATELIMIT_PLANS setting: typed, validated and read in this one place."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

HEADER_STYLES = ("draft-7", "draft-10", "draft-12", "x-ratelimit")


@dataclass(frozen=True, slots=True)
class Proxies:
    count: int = 0
    networks: tuple[IPv4Network | IPv6Network, ...] = ()
    unix: bool = False
    is_set: bool = True


@dataclass(frozen=True, slots=True, eq=False)
class Conf:
    enabled: bool = True
    cache: str = ""  # empty unless the project names one
    single_process: bool = False
    subject: Callable[..., Any] | None = None
    login_account: Callable[..., Any] | None = None
    trusted_proxies: Proxies = Proxies(is_set=False)  # nobody is trusted
    client_ip_header: str = "X-Forwarded-For"
    ipv6_prefix: int = 64
    headers: tuple[str, ...] = ("draft-7",)
    response: Callable[..., Any] | None = None
    store_timeout: float = 0.25
    on_store_failure: str = "local"
    redis_client: Callable[[], Any] | None = None
    violation_retention_days: int = 30


def _expect(wanted: str, test: Callable[[Any], object]) -> Callable[[Any], Any]:
    def read(value: object) -> object:
        if not test(value):
            raise ValueError(f"it must be {wanted}")
        return value

    return read


def _function(value: object) -> object:
    function = import_string(value) if isinstance(value, str) else value
    if function is not None and not callable(function):
        raise ValueError("it must be the dotted path of a function")
    return as_sync(function)


def as_sync(function: Any) -> Any:
    """Wraps a project's function if it is async. We always call it from a thread, which can wait for it."""
    if not (iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)):
        return function
    return lambda *arguments: async_to_sync(function)(*arguments)


def _proxies(value: object) -> Proxies:
    if type(value) is int and value >= 0:
        return Proxies(count=value)
    if not isinstance(value, list | tuple | set) or not all(isinstance(item, str) for item in value):
        raise ValueError('it must be a list of addresses, networks and "unix", or a number of proxies')
    items = [item.strip().lower() for item in value]
    networks = tuple(ip_network(item, strict=False) for item in items if item != "unix")
    if any(network.prefixlen == 0 for network in networks):
        raise ValueError("trusting every address lets a client choose its own; give the number of proxies")
    return Proxies(networks=networks, unix="unix" in items)


def _headers(value: object) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(style in HEADER_STYLES for style in value):
        raise ValueError(f"it must be a list drawn from {', '.join(HEADER_STYLES)}")
    if len(drafts := sorted({style for style in value if style.startswith("draft")})) > 1:
        raise ValueError(f"{' and '.join(drafts)} use the same header names, so choose one")
    return tuple(value)


_flag = _expect("True or False", lambda value: isinstance(value, bool))
_READERS: dict[str, Callable[[Any], Any]] = {
    "ENABLED": _flag,
    "CACHE": _expect("an alias in CACHES", lambda value: isinstance(value, str) and value in settings.CACHES),
    "SINGLE_PROCESS": _flag,
    "SUBJECT": _function,
    "LOGIN_ACCOUNT": _function,
    "TRUSTED_PROXIES": _proxies,
    "CLIENT_IP_HEADER": _expect(
        "a header that holds plain addresses, spelled as on the wire, such as X-Real-IP",
        lambda value: isinstance(value, str) and re.fullmatch(r"(?i)(?!forwarded$)[a-z0-9-]+", value),
    ),
    "IPV6_PREFIX": _expect("from 1 to 128", lambda value: type(value) is int and 1 <= value <= 128),
    "HEADERS": _headers,
    "RESPONSE": _function,
    "STORE_TIMEOUT": _expect("seconds, above 0", lambda value: type(value) in (int, float) and value > 0),
    "ON_STORE_FAILURE": _expect("local, allow or deny", lambda value: value in ("local", "allow", "deny")),
    "REDIS_CLIENT": _function,
    "VIOLATION_RETENTION_DAYS": _expect("1 or more", lambda value: type(value) is int and value >= 1),
}


def read_settings() -> tuple[Conf, list[str]]:
    """The settings, with defaults in place of the bad ones, and a sentence for each bad one."""
    given = getattr(settings, "RATELIMIT_PLANS", {})
    if not isinstance(given, dict):
        return Conf(), ["RATELIMIT_PLANS must be a dict."]
    values: dict[str, Any] = {}
    problems = []
    for key, value in given.items():
        if key not in _READERS:
            close = get_close_matches(str(key).upper(), _READERS, n=1)
            guess = f" Did you mean {close[0]!r}?" if close else ""
            problems.append(f"RATELIMIT_PLANS has no key {key!r}.{guess}")
            continue
        try:
            values[key.lower()] = _READERS[key](value)
        except (ValueError, ImportError) as error:
            problems.append(f"RATELIMIT_PLANS[{key!r}] is {value!r}: {error}.")
    return Conf(**values), problems


@cache
def conf() -> Conf:
    found, problems = read_settings()
    if problems:
        raise ImproperlyConfigured(" ".join(problems))
    return found
