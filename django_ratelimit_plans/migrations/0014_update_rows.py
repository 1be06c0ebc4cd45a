"""Brings version 0.2.0's other rows up to date. It holds no lock for long, and can be run again."""

from copy import copy
from datetime import UTC, datetime
from typing import Any

from django.conf import settings
from django.db import migrations

from ._frozen import algorithm_and_window, digest, normalise_key, parse_statuses

APP = "django_ratelimit_plans"
ID_FIELDS = {"subject", "payer", "member", "counted_as", "value"}
LATEST = datetime(9000, 1, 1)


def forms_of(limit: Any) -> tuple[str, str]:
    """What its traffic was filed under, and what it is now."""
    algorithm, window = algorithm_and_window(limit.rate, limit.algorithm)
    counted = normalise_key(limit.per), limit.counts, sorted(parse_statuses(limit.refund_on))
    on = limit.endpoint
    requests = digest(on.pk, on.paths, on.views, on.methods, on.exempt, limit.counts == "cost" and on.cost)
    old, new = (
        digest(algorithm, window, each, *counted, *["per seat"] * limit.per_seat, size=6)
        for each in (on.slug, requests)
    )
    return digest(old, limit.traffic_since, size=6), digest(new, limit.plan_id, size=6)


def move_traffic(apps: Any, schema_editor: Any) -> None:
    """It is now filed by what does not change with a slug: the pks of the plan and the endpoint."""
    plans, limits, traffic = (
        apps.get_model(APP, name).objects.using(schema_editor.connection.alias)
        for name in ("Plan", "Limit", "LimitTraffic")
    )
    pks = {"": "", **{slug: str(pk) for slug, pk in plans.values_list("slug", "pk")}}
    for limit in limits.select_related("endpoint"):
        try:
            form, new_form = forms_of(limit)
        except ValueError:  # a row that is not valid has no traffic to show
            continue
        rows = traffic.filter(limit_id=limit.pk, form=form)
        for plan in set(rows.values_list("plan", flat=True)) & pks.keys():
            rows.filter(plan=plan).update(form=new_form, plan=pks[plan])


def compare_ids_exactly(apps: Any, schema_editor: Any) -> None:
    """MySQL ignores case and accents by default. It copies each table, which holds up only writes to that."""
    connection = schema_editor.connection
    if connection.vendor != "mysql":
        return
    for model in apps.get_app_config(APP).get_models():
        is_kept = not model._meta.proxy and model._meta.model_name != "quotausage"
        for field in model._meta.fields if is_kept else ():
            if field.name in ID_FIELDS:
                exact = copy(field)
                exact.db_collation = (
                    "utf8mb4_nopad_bin" if connection.mysql_is_mariadb else "utf8mb4_0900_bin"
                )
                schema_editor.alter_field(model, field, exact)


def bring_in_far_dates(apps: Any, schema_editor: Any) -> None:
    """West of UTC, the last day of the year 9999 is stored as one that Python does not have."""
    latest = LATEST.replace(tzinfo=UTC) if settings.USE_TZ else LATEST
    for name in ("AccessRule", "Assignment", "Override"):
        rows = apps.get_model(APP, name).objects.using(schema_editor.connection.alias)
        rows.filter(expires_at__gt=latest).update(expires_at=latest)


class Migration(migrations.Migration):
    atomic = False
    dependencies = [(APP, "0013_move_usage")]
    operations = [
        migrations.RunPython(each, migrations.RunPython.noop, hints={"model_name": "assignment"})
        for each in (move_traffic, bring_in_far_dates, compare_ids_exactly)
    ]
