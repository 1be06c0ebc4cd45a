"""Which accounts a name leads to. One account may have a username, email addresses and a phone number."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from django.contrib.auth import get_backends, get_user_model
from django.core.exceptions import MultipleObjectsReturned, ObjectDoesNotExist, ValidationError
from django.db import DataError
from django.db.models import Q

from ..conf import conf
from ..core.text import fold
from ..db.queries import SafeQuery
from ..identity.subjects import id_of_user
from .names import secret_tag

MAX_ACCOUNTS = 5  # for one name, such as an email address that several share
# The modules that define a backend's authenticate().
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


class Account(NamedTuple):
    tag: str  # what its counters go by
    user: Any = None  # None if LOGIN_ACCOUNT has named it


def accounts_for(request: Any, names: Iterable[str]) -> list[Account]:
    """The accounts whose password a backend might check under one of these names."""
    found: list[Account] = []
    for name in names:
        if named := _named_by_project(request, name):
            found.append(named)
        else:
            found += [account_of(request, user) for user in _query.run(partial(_users_for, name)) or ()]
    return list({account.tag: account for account in found}.values())


def account_of(request: Any, user: Any) -> Account:
    named = _named_by_project(request, user.get_username())
    return Account(named.tag if named else secret_tag(f"account {id_of_user(user, request)}"), user)


def users_named(name: str, count: int = 2) -> list[Any]:
    """Users with that username or email address, in any letter case, whether or not they log in by it."""
    model: Any = get_user_model()
    wanted = {model.USERNAME_FIELD, model.get_email_field_name()}
    spellings = {each for each in (name.strip()[:300], fold(name)) if each and each.isprintable()}
    query = Q(pk__in=[])
    for field in {field.name for field in model._meta.fields} & wanted:
        for spelling in spellings:
            query |= Q(**{f"{field}__iexact": spelling})
    return list(model._default_manager.filter(query).order_by("pk")[:count])


def similar_users(name: str) -> list[Any]:
    """As users_named(), for a login, which the failure of this query must not fail."""
    return _query.run(lambda: users_named(name)) or []


def may_miss_accounts() -> bool:
    """Whether a guess may reach an account that accounts_for() does not give, or takes for another."""
    return conf().login_account is not None or _has_unknown_backend(get_backends())


def _has_unknown_backend(backends: list[Any]) -> bool:
    modules = {str(getattr(each.authenticate, "__module__", "")) for each in backends}
    return any(not module.startswith((_ALLAUTH, *_TAKE_NO_OTHER_NAMES)) for module in modules)


def _named_by_project(request: Any, name: str) -> Account | None:
    resolver = conf().login_account
    text = resolver(request, name) if resolver else None
    return None if text is None or text == "" else Account(secret_tag(f"named account {text}"))


def _users_for(name: str) -> list[Any]:
    model: Any = get_user_model()
    users = []
    # This is ModelBackend's own lookup, so the project's manager and its database's collation decide.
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
