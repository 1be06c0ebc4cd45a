"""Files billing's rows under their limit's key, and moves the shares that rank customers to the accounts."""

from typing import Any

from django.db import migrations
from django.db.models import OuterRef, Subquery, Value
from django.db.models.functions import Concat, Substr

APP = "django_ratelimit_plans"
BY_KEY = ("UsageAccount", "CreditGrant", "OverageCap", "QuotaNotice", "Statement")


def rows_of(apps: Any, schema_editor: Any, name: str) -> Any:
    return apps.get_model(APP, name).objects.using(schema_editor.connection.alias)


def keys_by_name(apps: Any, schema_editor: Any) -> dict[str, str]:
    """Of the limits, and of deleted ones whose name and key no other has. An undo may bring those back."""
    limits, changes = (rows_of(apps, schema_editor, name) for name in ("Limit", "RuleChange"))
    deletions = changes.filter(kind="limits", after__isnull=True).order_by("-pk")
    keys: dict[str, str] = {}
    for row in (*limits.values("name", "counter_name"), *deletions.values_list("before", flat=True)):
        if (key := row["counter_name"] or row["name"]) not in keys.values():
            keys.setdefault(row["name"], key)
    return keys


def filed_rows(apps: Any, schema_editor: Any) -> list[Any]:
    accounts, *others = (rows_of(apps, schema_editor, name) for name in BY_KEY)
    return [accounts.exclude(subject=""), *others]  # the accounts that are nobody's go by their counter


def refile(tables: list[Any], changes: dict[str, str]) -> None:
    for rows in tables:  # in two steps, as two limits may have exchanged their names
        for old in changes:
            rows.filter(limit_key=old).update(limit_key=f"~{old}")
        for old, new in changes.items():
            rows.filter(limit_key=f"~{old}").update(limit_key=new)


def keys_to_names(apps: Any, schema_editor: Any) -> None:
    renamed = rows_of(apps, schema_editor, "RenamedLimit")
    names = dict(renamed.values_list("key", "name"))
    spare = {f"{key} +": key.rstrip(" +") for key in names}  # a decorator's, if it has taken a former name
    refile(filed_rows(apps, schema_editor), spare | names)
    renamed.all().delete()


def names_to_keys(apps: Any, schema_editor: Any) -> None:
    renamed = rows_of(apps, schema_editor, "RenamedLimit")
    if renamed.exists():  # this step has been done, and a later one was interrupted
        return
    tables = filed_rows(apps, schema_editor)
    keys = {name: key for name, key in keys_by_name(apps, schema_editor).items() if name != key}
    # Rows may have a name that is the key of another limit, and must not become that limit's.
    for name in set(keys.values()) - keys.keys():
        if any(rows.filter(limit_key=name).exists() for rows in tables):
            keys[name] = f"{name} deleted"
    refile(tables, keys)
    renamed.bulk_create(renamed.model(key=key, name=name) for name, key in keys.items())


def move_shares(apps: Any, schema_editor: Any) -> None:
    accounts, lines, shares = (
        rows_of(apps, schema_editor, name) for name in ("UsageAccount", "UsageLine", "QuotaShare")
    )
    counter = lines.filter(account=OuterRef(OuterRef("pk"))).order_by("-at").values("counter")[:1]
    own = shares.filter(key=Concat(Value("{"), OuterRef("tag"), Value("}"), Subquery(counter)))
    accounts.filter(tag__in=shares.values(tag=Substr("key", 2, 16))).update(
        share=Subquery(own.values("share")), share_until=Subquery(own.values("period_end"))
    )


class Migration(migrations.Migration):
    atomic = False  # PostgreSQL may refuse to change rows and tables in one transaction
    dependencies = [(APP, "0016_keys_and_totals")]
    operations = [
        *(
            migrations.RunPython(forwards, backwards, atomic=True, hints={"model_name": "usageline"})
            for forwards, backwards in (
                (names_to_keys, keys_to_names),
                (move_shares, migrations.RunPython.noop),
            )
        ),
        migrations.DeleteModel("QuotaShare"),
    ]
