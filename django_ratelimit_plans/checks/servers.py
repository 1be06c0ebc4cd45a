"""Checks of what the app runs behind and on: proxies, the database and the store."""

import os
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core import mail
from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from .. import stores
from ..conf import read_settings
from ..db.queries import app_alias
from ..stores.database.connections import side_file

ID = "django_ratelimit_plans."
# Either of these tells Django that there is a proxy in front.
_PROXY_SETTINGS = ("SECURE_PROXY_SSL_HEADER", "USE_X_FORWARDED_HOST")
_UNSET = "RATELIMIT_PLANS['TRUSTED_PROXIES'] is not set"


def check_known_proxy(**kwargs: Any) -> list[CheckMessage]:
    is_test = hasattr(mail, "outbox")  # setup_test_environment() turns DEBUG off, and leaves this
    signs = [name for name in _PROXY_SETTINGS if getattr(settings, name)]
    if settings.DEBUG or is_test or not signs or not _trusts_nobody_by_default():
        return []
    hint = (
        'If one proxy is in front and adds to X-Forwarded-For, put "TRUSTED_PROXIES": 1 in RATELIMIT_PLANS. '
        "docs/security.md has the line for other set-ups."
    )
    message = f"{signs[0]} shows a proxy, but {_UNSET}, so all its clients share one counter."
    return [Error(message, hint=hint, id=f"{ID}E012")]


def check_proxies(**kwargs: Any) -> list[CheckMessage]:
    if check_known_proxy() or not _trusts_nobody_by_default():
        return []
    hint = "List your proxies, or give [] if there are none. The admin's overview shows what it sees."
    return [Error(f"{_UNSET}. Behind a proxy, all clients share one counter.", hint=hint, id=f"{ID}E012")]


def check_database(**kwargs: Any) -> list[CheckMessage]:
    """It connects to nothing."""
    connection = connections[app_alias()]
    if connection.vendor != "unknown" and not connection.features.supports_update_conflicts:
        message = f"Usage and violations cannot be recorded in a {connection.display_name} database."
        hint = "Have a database router keep this app in SQLite, PostgreSQL, MySQL or MariaDB."
        return [Error(message, hint=hint, id=f"{ID}E014")]
    if connection.vendor != "sqlite" or _store_kind() != "database":
        return []
    file = side_file(connection.settings_dict["NAME"])
    needed = [Path(file).parent, *(Path(file + ending) for ending in ("", "-wal", "-shm"))]
    if denied := [str(each) for each in needed if os.path.exists(each) and not os.access(each, os.W_OK)]:
        message = f"This user cannot write to {', '.join(denied)}, so each worker would count alone."
        hint = "Give the files and their folder to the user who runs the site."
        return [Warning(message, hint=hint, id=f"{ID}W013")]
    return []


def check_store(**kwargs: Any) -> list[CheckMessage]:
    """Only a warning, as a build machine may have no way to it."""
    kind = _store_kind()
    if kind not in ("redis", "database") or check_database() or not (failure := stores.failure()):
        return []
    if kind == "redis":
        hint = "docs/redis.md lists the permissions that its user needs."
        return [Warning(f"Redis cannot count: {failure}", hint=hint, id=f"{ID}W013")]
    return [Warning(f"The database cannot count: {failure}", hint="Has `migrate` been run?", id=f"{ID}W013")]


def _trusts_nobody_by_default() -> bool:
    found, problems = read_settings()
    return not problems and found.enabled and not found.trusted_proxies.is_set


def _store_kind() -> str:
    """Empty if the app is off, or another check says what is wrong with the settings."""
    found, problems = read_settings()
    try:
        return stores.store_kind() if found.enabled and not problems and stores.get_store() else ""
    except ImproperlyConfigured:
        return ""
