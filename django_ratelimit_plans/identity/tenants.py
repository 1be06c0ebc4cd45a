"""django-tenants. Each schema may have a user 1 and a "sam" of its own, and those are different people."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections


def users_schema(request: Any = None) -> str:
    """The schema that users come from just now. It is empty for the public one, and without tenants."""
    if not has_users_per_tenant():
        return ""
    from django_tenants import utils  # it is optional

    # A view may switch to another schema, but its caller stays the same.
    names = (
        getattr(getattr(request, "tenant", None), "schema_name", ""),
        getattr(connections[utils.get_tenant_database_alias()], "schema_name", ""),
    )
    return next((name for name in names if name and name != utils.get_public_schema_name()), "")


@contextmanager
def reading_users_of(schema: str) -> Iterator[bool]:
    """Yields whether that schema's users can be read. A tenant sees its own; the public schema sees all."""
    current = users_schema()
    if schema == current or current or not has_users_per_tenant():
        yield schema == current
        return
    from django_tenants import utils

    exists = utils.schema_exists(schema)  # if it does not, PostgreSQL would answer from the public one
    with utils.schema_context(schema):
        yield exists


def is_in_tenant_schemas(app_label: str) -> bool:
    if not apps.is_installed("django_tenants"):
        return False
    from django_tenants import utils
    from django_tenants.routers import TenantSyncRouter

    if utils.has_multi_type_tenants():
        types = utils.get_tenant_types()
        listed = [
            app for name in types if name != utils.get_public_schema_name() for app in types[name]["APPS"]
        ]
    else:
        listed = settings.TENANT_APPS  # type: ignore[misc]
    return bool(TenantSyncRouter().app_in_list(app_label, listed))


@cache
def has_users_per_tenant() -> bool:
    return is_in_tenant_schemas(settings.AUTH_USER_MODEL.partition(".")[0])
