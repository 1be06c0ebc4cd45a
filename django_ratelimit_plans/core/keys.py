"""The syntax of keys such as `user+header:X-Team`. identity/keys.py reads their values from a request."""

import re
from typing import NamedTuple

from .errors import RuleError, gettext_noop


class KeyKind(NamedTuple):
    takes_argument: bool = False  # as in header:X-Team
    needs_identity: bool = False  # its value is known only once the request has been authenticated
    shared: bool = False  # its value is the same for every client
    names_customer: bool = False  # its counter is one customer's, so it has their history and credits


# A new kind also needs a reader in identity/keys.py, and a place in the texts that list the kinds: the
# message below, describe_key() in models/describing.py, and docs/concepts.md. One that names
# a customer also needs a case in is_key_of() in identity/caller.py.
KINDS = {
    "subject": KeyKind(needs_identity=True, names_customer=True),
    "user": KeyKind(needs_identity=True, names_customer=True),
    "api_key": KeyKind(needs_identity=True, names_customer=True),
    "ip": KeyKind(names_customer=True),
    "global": KeyKind(shared=True),
    "view": KeyKind(shared=True),
    "method": KeyKind(shared=True),
    "header": KeyKind(takes_argument=True),
    "get": KeyKind(takes_argument=True),
    "post": KeyKind(takes_argument=True),
    "url": KeyKind(takes_argument=True),
}
CUSTOMER_KEYS = frozenset(name for name, kind in KINDS.items() if kind.names_customer)
_ALIASES = {"user_or_ip": "user"}  # as django-ratelimit spells it
_ARGUMENT = re.compile(r"[\w.\[\]-]+")


class KeyPart(NamedTuple):
    kind: str
    argument: str

    def __str__(self) -> str:
        return f"{self.kind}:{self.argument}" if self.argument else self.kind


def parse_key_parts(text: str) -> list[KeyPart]:
    return list(dict.fromkeys(_parse_part(part) for part in text.split("+")))


def normalise_key(text: str) -> str:
    return "+".join(map(str, parse_key_parts(text)))


def _parse_part(text: str) -> KeyPart:
    name, colon, argument = (piece.strip() for piece in text.partition(":"))
    name = _ALIASES.get(name.lower(), name.lower())
    kind = KINDS.get(name)
    if kind is None or not (_ARGUMENT.fullmatch(argument) if kind.takes_argument else not colon):
        message = gettext_noop(
            "“%(text)s” is not a key. Use subject, user, ip, api_key, global, view, method, header:X, "
            "get:X, post:X or url:X, or several joined with +."
        )
        raise RuleError(message, "per", text=text.strip())
    return KeyPart(name, argument.lower() if name == "header" else argument)
