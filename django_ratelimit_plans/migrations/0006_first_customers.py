from itertools import islice
from typing import Any

from django.db import migrations
from django.db.models import Max, Sum
from django.utils import timezone


def _rows(apps: Any, schema_editor: Any, name: str) -> Any:
    return apps.get_model("django_ratelimit_plans", name).objects.using(schema_editor.connection.alias)


def _insert(table: Any, rows: Any) -> None:
    while batch := list(islice(rows, 500)):
        table.bulk_create(batch, ignore_conflicts=True)


def number_plans(apps: Any, schema_editor: Any) -> None:
    """In tens, so that a new plan fits between two."""
    plans = _rows(apps, schema_editor, "Plan")
    for number, pk in enumerate(plans.order_by("pk").values_list("pk", flat=True), 1):
        plans.filter(pk=pk).update(position=10 * number)


def remember_customers(apps: Any, schema_editor: Any) -> None:
    """From each subject's latest refusal, which has its label and resolver's plan, and from assignments."""
    known, violations = _rows(apps, schema_editor, "KnownSubject"), _rows(apps, schema_editor, "Violation")
    refusals = (
        violations.exclude(subject="").exclude(subject__startswith="ip:").exclude(limit_name__contains=":")
    )
    latest = violations.filter(pk__in=refusals.values("subject").annotate(last=Max("pk")).values("last"))

    def customer(row: Any) -> Any:
        seen = row.last_seen if timezone.is_aware(row.last_seen) else timezone.make_aware(row.last_seen)
        plan, at = row.resolver_plan.lower(), int(seen.timestamp() * 1000)
        label = "" if row.subject.startswith("user:") else row.label  # the user may have been deleted since
        return known.model(subject=row.subject, label=label, resolver_plan=plan, seen_at=at)

    _insert(known, map(customer, latest.iterator()))
    assigned = _rows(apps, schema_editor, "Assignment").exclude(subject__startswith="ip:")
    _insert(
        known, (known.model(subject=each) for each in assigned.values_list("subject", flat=True).iterator())
    )


def add_up_this_month(apps: Any, schema_editor: Any) -> None:
    tallies, now = _rows(apps, schema_editor, "Tally"), timezone.now()
    local = timezone.localtime(now) if timezone.is_aware(now) else now
    start = local.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    days = tallies.filter(kind="subject", span="day", start__gte=start)
    sums = days.values_list("value", "shadow").annotate(total=Sum("count")).order_by()
    month = {"kind": "subject", "span": "month", "start": start}
    _insert(
        tallies,
        (tallies.model(value=value, shadow=shadow, count=total, **month) for value, shadow, total in sums),
    )


class Migration(migrations.Migration):
    dependencies = [("django_ratelimit_plans", "0005_bans_and_customers")]
    operations = [
        migrations.RunPython(step, migrations.RunPython.noop, hints={"model_name": "knownsubject"})
        for step in (number_plans, remember_customers, add_up_this_month)
    ]
