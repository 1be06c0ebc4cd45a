"""Finds the name in a login's credentials, and the accounts that the name leads to.

One account may have a username, email addresses and a phone number. A typed name may be a password that was
put in the wrong box, so only hashes of names are stored.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from django.contrib.auth import get_backends, get_user_model
from django.core.exceptions import (
    DisallowedHost,
    MultipleObjectsReturned,
    ObjectDoesNotExist,
    ValidationError,
)
from django.db import DataError
from django.db.models import Q
from django.http.request import split_domain_port
from django.utils.crypto import salted_hmac

from ..conf import conf
from ..core.text import fold
from ..db.queries import SafeQuery
from ..identity.requests import client_of, django_request, users_schema
from ..identity.users import id_of_user
from ..limiter.state import current_request, state_of
from ..models.base import primary

_SECRET = re.compile("pass|token|key|secret|signature|otp|code|pin", re.IGNORECASE)

MAX_ACCOUNTS = 5  # for one name, such as an email address that several share
# Backends are recognised by the module that defines their authenticate(). Those in the tuple are known to
# accept no name beyond the one that ModelBackend does.
_ALLAUTH = "allauth.account.auth_backends"
_TAKE_NO_OTHER_NAMES = (
    "django.contrib.auth.backends",
    "django_ratelimit_plans.backends",
    "oauth2_provider.backends",
    "guardian.backends",
    "rules.permissions",
    "social_core.backends",
)
_query = SafeQuery("Cannot look up the account of a login, so its guesses count only under its name.")


class Login(NamedTuple):
    """Who is trying to log in, and from where. What is not known is empty."""

    request: Any  # None outside a request
    name: str
    tag: str  # name_tag(name)
    client: str  # the address as a subject id
    host: str


class LoginAccount(NamedTuple):
    tag: str  # the hash that the account's counters are keyed by
    identity: str  # the text that `tag` is a hash of
    user: Any  # None if LOGIN_ACCOUNT has named it


def login_from(request: Any, name: str) -> Login:
    client = host = ""
    if request is not None:
        address, client_id = client_of(request.META)
        client = client_id if address else ""
        with suppress(DisallowedHost, KeyError):  # a bare request has no SERVER_NAME
            host = split_domain_port(str(request.get_host()))[0]
    return Login(request, name, name_tag(name), client, host)


def request_of_login(given: Any) -> Any:
    """The request that authenticate() was given, or the middleware's where it was given none or a new one."""
    given, current = given if hasattr(given, "META") else None, current_request.get()
    if current is None or state_of(current).finished or (given and django_request(given) is current):
        return given
    address = given and given.META.get("REMOTE_ADDR")
    return given if address and address != current.META.get("REMOTE_ADDR") else current


def names_in(credentials: Mapping[str, Any]) -> tuple[str, ...]:
    """The names in the credentials. There may be several, such as a username and an email address."""
    fields = ("username", get_user_model().USERNAME_FIELD, "email", "phone")
    names = [str(credentials[field]) for field in fields if credentials.get(field)]
    if not names and "password" in credentials:
        # A backend of the project's own may have any word for the name.
        others = (value for field, value in credentials.items() if not _SECRET.search(field))
        names = [str(value) for value in others if isinstance(value, str | int)][:1]
    return tuple(name for name in dict.fromkeys(names) if name.strip())


def name_tag(name: str) -> str:
    """A hash that is the same for every spelling of a name."""
    return secret_tag(fold(name))


def secret_tag(text: str, secret: str | bytes | None = None) -> str:
    """A hash that cannot be checked against guesses without the secret, which by default is SECRET_KEY.

    Each tenant has its own.
    """
    keyed = salted_hmac(
        f"django_ratelimit_plans.login{users_schema()}",
        text.encode(errors="surrogatepass"),
        secret,
        algorithm="sha256",
    )
    return keyed.hexdigest()[:24]


def accounts_for(request: Any, names: Iterable[str]) -> list[LoginAccount]:
    """The accounts whose password a backend might check under one of these names."""
    found: list[LoginAccount] = []
    for name in names:
        if identity := _named_by_project(request, name):
            found.append(LoginAccount(secret_tag(identity), identity, None))
        else:
            found += [account_of(request, user) for user in _query.run(partial(_users_for, name)) or ()]
    return list({account.tag: account for account in found}.values())


def account_of(request: Any, user: Any) -> LoginAccount:
    identity = _named_by_project(request, user.get_username()) or f"account {id_of_user(user, request)}"
    return LoginAccount(secret_tag(identity), identity, user)


def users_named(name: str, count: int = 2) -> list[Any]:
    """Users with that username or email address, in any letter case, whether or not they log in by it."""
    model: Any = get_user_model()
    wanted = {model.USERNAME_FIELD, model.get_email_field_name()}
    spellings = {each for each in (name.strip()[:300], fold(name)) if each and each.isprintable()}
    query = Q(pk__in=[])
    for field in {field.name for field in model._meta.fields} & wanted:
        for spelling in spellings:
            query |= Q(**{f"{field}__iexact": spelling})
    return list(primary(model).filter(query).order_by("pk")[:count])


def similar_users(name: str) -> list[Any]:
    """As users_named(), but a failed query gives an empty list, so that it cannot fail a login."""
    return _query.run(lambda: users_named(name)) or []


def may_miss_accounts() -> bool:
    """Whether accounts_for() may miss the account that a backend checks, or mistake it for another."""
    return conf().login_account is not None or _has_unknown_backend(get_backends())


def _has_unknown_backend(backends: list[Any]) -> bool:
    modules = {str(getattr(each.authenticate, "__module__", "")) for each in backends}
    return any(not module.startswith((_ALLAUTH, *_TAKE_NO_OTHER_NAMES)) for module in modules)


def _named_by_project(request: Any, name: str) -> str | None:
    resolver = conf().login_account
    text = resolver(request, name) if resolver else None
    return None if text is None or text == "" else f"named account {text}"


def _users_for(name: str) -> list[Any]:
    model: Any = get_user_model()
    users = []
    # This is ModelBackend's own lookup, so the project's manager, router and collation decide.
    with suppress(ObjectDoesNotExist, MultipleObjectsReturned, ValidationError, ValueError, DataError):
        users.append(model._default_manager.get_by_natural_key(name))
    backends = get_backends()
    has_allauth = any(kind.__module__ == _ALLAUTH for each in backends for kind in type(each).__mro__)
    if has_allauth and name.isprintable():
        users += _allauth_users(name.strip()[:300])
    # A backend that we do not know is taken to accept email addresses and any letter case, as most do.
    if _has_unknown_backend(backends):
        users += users_named(name, MAX_ACCOUNTS)
    return list(dict.fromkeys(users))[:MAX_ACCOUNTS]


def _allauth_users(name: str) -> Iterator[Any]:
    from allauth.account import adapter, app_settings, utils  # allauth is optional

    methods = app_settings.LOGIN_METHODS
    if "username" in methods:
        yield from utils.filter_users_by_username(name)[:MAX_ACCOUNTS]
    if "email" in methods:
        yield from utils.filter_users_by_email(name, prefer_verified=True)
    if "phone" in methods and (user := adapter.get_adapter().get_user_by_phone(name)):
        yield user
