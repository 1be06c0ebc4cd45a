"""Moves version 0.2.0's history to usage lines, a few counters at a time, while its workers may still run.

That version had a counter for each part of a quota: the amount, credits ("c") and overage ("o"). Each day of
each part becomes a line that is already paid for. 0015 moves what is written afterwards.
"""

from collections import defaultdict
from collections.abc import Callable
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

from django.db import OperationalError, migrations, transaction
from django.db.models import F, Max, OuterRef, Subquery, Sum
from django.utils import timezone

from ._frozen import digest, start_of

ROWS_AT_ONCE = 250
ENDINGS = {"credits": "c", "overage": "o"}


class Tables(NamedTuple):
    days: Any
    totals: Any
    grants: Any
    accounts: Any
    lines: Any
    closed: Any


def move_usage(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    names = ("QuotaUsage", "QuotaTotal", "CreditGrant", "UsageAccount", "UsageLine", "Checkpoint")
    tables = Tables(*(apps.get_model("django_ratelimit_plans", name).objects.using(alias) for name in names))
    first, last = 0, tables.days.aggregate(last=Max("pk"))["last"] or 0
    while rows := list(tables.days.filter(pk__gt=first, pk__lte=last).order_by("pk")[:ROWS_AT_ONCE]):
        in_transaction(alias, partial(move_counters, tables, {counter_of(row) for row in rows}))
        first = rows[-1].pk
    for grant in list(tables.grants.values_list("subject", "name", "counter").distinct()):
        in_transaction(alias, partial(keep_pruned_credits, tables, *grant))


def in_transaction(alias: str, job: Callable[[], None]) -> None:
    for tries_left in reversed(range(5)):
        try:
            with transaction.atomic(alias):
                job()
            break
        except OperationalError:  # a deadlock with a worker
            if not tries_left:
                raise


def lock_totals(tables: Tables, keys: list[str]) -> dict[str, Any]:
    """A worker locks the totals before it writes a day, so this keeps it out."""
    tables.totals.filter(key__in=keys).update(used=F("used"))
    return {row.key: row for row in tables.totals.filter(key__in=keys)}


def counter_of(row: Any) -> str:
    return str(row.key.removesuffix(ENDINGS.get(row.part, "")))


def move_counters(tables: Tables, counters: set[str]) -> None:
    keys = [counter + ending for counter in counters for ending in ("", "c", "o")]
    totals, by_counter = lock_totals(tables, keys), defaultdict(list)
    for row in tables.days.filter(key__in=keys).order_by("-day"):
        by_counter[counter_of(row)].append(row)

    def account_of(row: Any) -> tuple[str, str, str]:
        tag, _, counter = counter_of(row).removeprefix("{").partition("}")
        return (tag, row.name, row.subject) if row.subject and row.part != "shadow" else (tag, counter, "")

    wanted = {account_of(row) for rows in by_counter.values() for row in rows}
    blanks = [tables.accounts.model(tag=tag, name=name, subject=subject) for tag, name, subject in wanted]
    tables.accounts.bulk_create(blanks, ignore_conflicts=True)
    stored = tables.accounts.filter(tag__in={tag for tag, _, _ in wanted})
    pks = {(account.tag, account.name): account.pk for account in stored}

    lines = []
    for key, rows in by_counter.items():
        own_totals = [totals[key + ending] for ending in ("", "c", "o") if key + ending in totals]
        for row, day, used, counts_from in since_reset(rows, own_totals):
            tag, name, _ = account_of(row)
            lines.append(
                tables.lines.model(
                    account_id=pks.get((tag, name)) or tables.accounts.get(tag=tag, name=name).pk,
                    counter=key.partition("}")[2],
                    day=day,
                    at=start_of(day),
                    counts_from=counts_from,
                    period_start=start_of(day),
                    period_end=start_of(day + timedelta(days=1)),
                    used=used,
                    paid_by=row.part if row.part in ENDINGS else "included",
                )
            )
    tables.lines.bulk_create(lines, ROWS_AT_ONCE)
    tables.days.filter(key__in=keys).delete()


def since_reset(rows: list[Any], totals: list[Any]) -> list[tuple[Any, date, int, int]]:
    """Each row's day and use, with the reset that it came after. The rows come latest first.

    A total has what was used since its period began or it was reset. So the latest days that add up to it
    count from a reset just before them, which changes nothing if that is where the period began.
    """
    unmatched = {total.key: total.used for total in totals}
    recent, earlier, resets = [], [], []
    for row in rows:
        wanted = unmatched.get(row.key, 0)
        counted = min(row.used, wanted) if wanted > 0 else 0
        unmatched[row.key] = wanted - counted
        if counted:
            recent.append((row, row.day, counted))
        if counted != row.used:
            earlier.append((row, row.day, row.used - counted, 0))
        if counted and counted == wanted:
            resets.append(start_of(row.day) + (counted != row.used))
    if not totals or any(unmatched.values()):
        return [(row, row.day, row.used, 0) for row in rows]
    if not recent:  # nothing has been used since the reset
        written_at = max(total.written_at for total in totals) // 1000
        day = datetime.fromtimestamp(written_at, timezone.get_default_timezone()).date()
        recent, resets = [(rows[0], day, 0)], [start_of(day) + 1]
    return [*earlier, *((*each, min(resets)) for each in recent)]


def keep_pruned_credits(tables: Tables, subject: str, name: str, counter: str) -> None:
    """All that was ever spent had a total of its own. What history no longer shows of it opens the bill."""
    tag = digest(subject)
    total = lock_totals(tables, [key := f"{{{tag}}}{counter}$"]).get(key)
    in_history = (
        tables.lines.filter(account__tag=tag, account__name=name, paid_by="credits"),
        tables.days.filter(subject=subject, name=name, part="credits"),
    )
    shown = sum(rows.aggregate(spent=Sum("used", default=0))["spent"] for rows in in_history)
    if total and total.used > shown:
        account, _ = tables.accounts.get_or_create(tag=tag, name=name, defaults={"subject": subject})
        spent = [[0, total.used - shown]]  # of no grant in particular
        tables.closed.get_or_create(account=account, end=0, defaults={"credits_spent": spent})


def note_payers(apps: Any, schema_editor: Any) -> None:
    """Version 0.2.0 gave a member's use the billing periods of the organisation that it was last seen in."""
    accounts, known = (
        apps.get_model("django_ratelimit_plans", name).objects.using(schema_editor.connection.alias)
        for name in ("UsageAccount", "KnownSubject")
    )
    members = known.exclude(counted_as="")
    payer = members.filter(subject=OuterRef("subject")).values("counted_as")[:1]
    accounts.filter(subject__in=members.values("subject")).update(payer=Subquery(payer))


class Migration(migrations.Migration):
    atomic = False  # so that it holds no lock for long; if it is interrupted, it can be run again
    dependencies = [("django_ratelimit_plans", "0012_billing_and_revisions")]
    operations = [
        migrations.RunPython(each, migrations.RunPython.noop, hints={"model_name": "usageline"})
        for each in (move_usage, note_payers)
    ]
