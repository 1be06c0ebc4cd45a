"""Takes in the usage that workers of version 0.2.0 wrote to their own table after 0013 had emptied it."""

from datetime import timedelta
from typing import Any

from django.db import migrations
from django.db.models import Max

from ._frozen import start_of

APP = "django_ratelimit_plans"


def take_in(apps: Any, schema_editor: Any) -> None:
    days, accounts, lines, checkpoints = (
        apps.get_model(APP, name).objects.using(schema_editor.connection.alias)
        for name in ("QuotaUsage", "UsageAccount", "UsageLine", "Checkpoint")
    )
    for row in days.order_by("key", "day"):
        # Credits and overage each had a counter of their own, with one more letter.
        is_past_amount = row.part in ("credits", "overage")
        tag, _, counter = row.key[1 : -1 if is_past_amount else None].partition("}")
        subject, start = "" if row.part == "shadow" else row.subject, start_of(row.day)
        account, _ = accounts.get_or_create(
            tag=tag, name=row.name if subject else counter, defaults={"subject": subject}
        )
        earlier = lines.filter(account=account, counter=counter, at__lte=start)
        lines.create(
            account=account,
            counter=counter,
            day=row.day,
            at=start,
            counts_from=earlier.aggregate(reset=Max("counts_from", default=0))["reset"],
            period_start=start,
            period_end=start_of(row.day + timedelta(days=1)),
            used=row.used,
            paid_by=row.part if is_past_amount else "included",
        )
        checkpoints.filter(account=account, end__gt=start).delete()
        accounts.filter(pk=account.pk, stated_until__gt=start).update(stated_until=start)
    days.all().delete()


class Migration(migrations.Migration):
    dependencies = [(APP, "0014_update_rows")]
    operations = [migrations.RunPython(take_in, migrations.RunPython.noop, hints={"model_name": "usageline"})]
