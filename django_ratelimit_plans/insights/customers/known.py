"""Remembering what requests show of each customer, and what each member of an organisation sends.

Keeping the list of customers in step with assignments, and forgetting a customer.
"""

import re
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

from django.apps import apps
from django.db.models.signals import post_save, pre_delete

from ...core import clock
from ...core.bounded import BoundedDict
from ...core.subjects import Subject
from ...core.text import printable
from ...db.buffer import Buffer
from ...db.queries import SafeQuery, write_transaction
from ...db.retention import Forgotten
from ...db.rows import add_to_rows, in_batches, replace_rows, upsert
from ...db.times import local_day
from ...identity.users import id_of_user, user_labels, user_models
from ...models import (
    AccessRule,
    Assignment,
    Ban,
    CreditGrant,
    FailedLogin,
    ForgottenSubject,
    KnownSubject,
    MemberUsage,
    Override,
    QuotaNotice,
    Revision,
    Tally,
    Violation,
)
from ...models.base import primary

# Milliseconds after which a worker compares a subject with its row again. Another may have changed that.
RECHECK_AFTER = 60_000


class Known(NamedTuple):
    """The columns of a KnownSubject."""

    subject: str
    label: str
    resolver_plan: str
    counted_as: str
    seen_at: int
    own_at: int


class Sighting(NamedTuple):
    subject: Subject
    counted_as: str
    at: int
    own_at: int  # when it last spent its own allowance, or 0


class KnownSubjects(Buffer[str, Sighting]):
    name = "customers"
    interval = 1000
    burst = 50
    max_size = 20_000
    merge = staticmethod(lambda older, newer: newer._replace(own_at=max(older.own_at, newer.own_at)))

    def reset(self) -> None:
        super().reset()
        self._noted: BoundedDict[str, Sighting] = BoundedDict(50_000)

    def note(self, subject: Subject, counted_as: str, now: int) -> None:
        last = self._noted.get(subject.id)
        if last and 0 <= now - last.at < RECHECK_AFTER and last[:2] == (subject, counted_as):
            return
        sighting = Sighting(subject, counted_as, now, 0 if counted_as else now)
        if self.add(subject.id, sighting):
            self._noted.put(subject.id, sighting)

    def write(self, items: dict[str, Sighting]) -> dict[str, Sighting]:
        """A row is written only if it has changed, as it does on a customer's first request of a day."""
        for ids in in_batches(sorted(items)):
            stored = {
                row[0]: Known._make(row)
                for row in primary(KnownSubject).filter(subject__in=ids).values_list(*Known._fields)
            }
            new = [row for each in ids if (row := _newer(items[each], stored.get(each)))]
            forgotten = Forgotten(each for row in new for each in (row.subject, row.counted_as))
            kept = [
                row._asdict() for row in new if not forgotten.since(row.seen_at, row.subject, row.counted_as)
            ]
            upsert(KnownSubject, kept, ["subject"], Known._fields[1:])
        return {}


def write_member_requests(counts: dict[tuple[str, str, int], int]) -> None:
    by_row: Counter[tuple[Any, ...]] = Counter()
    forgotten = Forgotten(each for key in counts for each in key[:2])
    for (subject_id, member_id, moment), requests in counts.items():
        if not forgotten.since(moment, subject_id, member_id):
            by_row[subject_id, local_day(moment), member_id] += requests

    def add(row: MemberUsage, key: Any) -> None:
        row.requests += by_row[key]

    blanks = [MemberUsage(subject=subject, day=day, member=member) for subject, day, member in by_row]
    add_to_rows(blanks, ["subject", "day", "member"], ["requests"], add)


known_subjects = KnownSubjects()


def _newer(latest: Sighting, stored: Known | None) -> Known | None:
    """None if the stored row says as much."""
    subject, counted_as, at, own_at = latest
    label, plan = printable(subject.label or "", 190), printable(subject.plan or "", 50).lower()
    if stored is None:
        return Known(subject.id, label, plan, counted_as, at, own_at)
    # A task may know only the id.
    row = Known(subject.id, label or stored.label, plan, counted_as, at, max(own_at, stored.own_at))
    return row if at >= stored.seen_at and _facts(row) != _facts(stored) else None


def _facts(row: Known) -> tuple[object, ...]:
    return row[:4], local_day(row.seen_at), local_day(row.own_at)


_query = SafeQuery("Cannot remove a deleted user's name from the rate limit tables.")


def connect() -> None:
    for model_with_subject in (Assignment, CreditGrant):
        post_save.connect(_list_assigned, model_with_subject)
    for model in user_models():
        pre_delete.connect(_user_deleted, model)


def _list_assigned(instance: Any, created: bool, raw: bool, **kwargs: object) -> None:
    """A customer who has been given a plan or credits is listed before their first request."""
    if created and not raw and not instance.subject.startswith("ip:"):
        row = KnownSubject(
            subject=instance.subject, label=user_labels([instance.subject]).get(instance.subject, "")
        )
        primary(KnownSubject).bulk_create([row], ignore_conflicts=True)


def _user_deleted(instance: Any, **kwargs: object) -> None:
    _query.run(partial(forget_customer, id_of_user(instance), instance))


def forget_customer(subject_id: str, user: Any) -> None:
    """The id stays on usage and violations, so that totals and invoices still add up."""
    with write_transaction():
        replace_rows([ForgottenSubject(subject=subject_id, at=clock.now())], ["subject"], ["at"])
        names = _names_of(subject_id, user)
        _remove_members(subject_id)
        _remove_labels(subject_id)
        _remove_from_texts(subject_id, names)
        if user is not None:
            _remove_as_author(user)


def _names_of(subject_id: str, user: Any) -> list[str]:
    """The longest first, as an email address may hold a username."""
    names = {str(user.get_username()), str(getattr(user, "email", "") or "")} if user is not None else set()
    for model in (KnownSubject, Violation, QuotaNotice, Ban):
        names.update(primary(model).filter(subject=subject_id).values_list("label", flat=True).distinct())
    return sorted(filter(None, names), key=len, reverse=True)


def _remove_members(subject_id: str) -> None:
    """A member who sends another request is known again by that."""
    primary(KnownSubject).filter(counted_as=subject_id).delete()
    primary(MemberUsage).filter(subject=subject_id).delete()
    primary(MemberUsage).filter(member=subject_id).delete()
    primary(Violation).filter(subject=subject_id).update(member="", member_label="")


def _remove_labels(subject_id: str) -> None:
    for model_of_one in (KnownSubject, FailedLogin):
        primary(model_of_one).filter(subject=subject_id).delete()
    for model in (QuotaNotice, Ban):
        primary(model).filter(subject=subject_id).update(label="")
    primary(Violation).filter(subject=subject_id).update(label="", address="")
    primary(Violation).filter(member=subject_id).update(member_label="", address="")
    if subject_id.startswith("ip:"):
        primary(Violation).filter(address=subject_id.removeprefix("ip:")).update(address="")
        primary(FailedLogin).filter(address=subject_id.removeprefix("ip:")).update(address="")
    spans = ("minute", "hour", "day", "month")
    primary(Tally).filter(kind="subject", span__in=spans, value=subject_id).update(label="")


def _remove_from_texts(subject_id: str, names: list[str]) -> None:
    """Staff may have written the name in a note or a reason, and the admin's history repeats it."""
    texts = [
        (primary(Violation).filter(subject=subject_id, has_note=1), "note"),
        (primary(Violation).filter(member=subject_id, has_note=1), "note"),
        *((primary(model).filter(subject=subject_id), "reason") for model in (Override, AccessRule)),
    ]
    if apps.is_installed("django.contrib.admin"):
        history = _admin_history().filter(content_type__model="customer", object_id=subject_id)
        history.update(object_repr=subject_id)
        texts.append((history, "change_message"))
    for rows, field in texts if names else ():
        length = rows.model._meta.get_field(field).max_length
        for pk, text in list(rows.values_list("pk", field)):
            if (cleaned := _without(names, subject_id, text)) != text:
                rows.filter(pk=pk).update(**{field: cleaned[:length]})


def _remove_as_author(user: Any) -> None:
    name = str(user.get_username())
    for model in (Override, CreditGrant, Revision):
        primary(model).filter(author=name).update(author="")
    has_used_admin = getattr(user, "is_staff", False) or (
        apps.is_installed("django.contrib.admin") and _admin_history().filter(user=user).exists()
    )
    if has_used_admin:  # this reads the whole log, so it is spared for customers
        primary(Violation).filter(reviewer=name).update(reviewer="")


def _admin_history() -> Any:
    return primary(apps.get_model("admin.LogEntry")).filter(content_type__app_label="django_ratelimit_plans")


def _without(names: list[str], subject_id: str, text: str) -> str:
    any_name = "|".join(map(re.escape, names))
    return re.sub(rf"(?<![A-Za-z0-9])(?:{any_name})(?![A-Za-z0-9])", lambda _: subject_id, text)
