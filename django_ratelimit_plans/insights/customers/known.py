"""Keeps the list of known customers, and removes a customer's personal data when they are forgotten.

A customer gets a KnownSubject row at their first request, or when they are given a plan or credits. A
member of an organisation gets one too.
"""

import re
from functools import partial
from typing import Any, NamedTuple

from django.apps import apps
from django.conf import settings
from django.db.models.signals import post_save, pre_delete

from ...core import clock
from ...core.bounded import BoundedDict, in_batches
from ...core.subjects import Subject
from ...core.text import printable
from ...db.buffer import Buffer
from ...db.queries import SafeQuery, after_commit, app_alias, write_transaction
from ...db.retention import Forgotten
from ...db.rows import replace_rows, upsert
from ...db.times import SPANS, local_day
from ...identity.users import id_of_user, user_labels, user_models
from ...models import (
    AccessRule,
    Assignment,
    Ban,
    CreditGrant,
    FailedLogin,
    ForgottenSubject,
    KnownSubject,
    OverageCap,
    Override,
    QuotaNotice,
    Revision,
    Tally,
    Violation,
    Waiver,
)
from ...models.base import primary
from ...quotas.ledger import group_rows
from ...subscriptions.schedule import remove_assignments

# Milliseconds after which a worker compares a subject with its row again, since another worker may have
# changed the row.
RECHECK_AFTER = 60_000
_query = SafeQuery("Cannot remove a deleted user from the rate limit tables.")


class Known(NamedTuple):
    """The columns of a KnownSubject."""

    subject: str
    label: str
    resolver_plan: str
    counted_as: str
    seen_at: int
    own_at: int


class Sighting(NamedTuple):
    """What one request has shown of a subject. `counted_as` is its organisation's id, if it is a member."""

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
            new = [row for each in ids if (row := _row_to_write(items[each], stored.get(each)))]
            forgotten = Forgotten(each for row in new for each in (row.subject, row.counted_as))
            kept = [
                row._asdict() for row in new if not forgotten.since(row.seen_at, row.subject, row.counted_as)
            ]
            upsert(KnownSubject, kept, ["subject"], Known._fields[1:])
        return {}


known_subjects = KnownSubjects()


def connect() -> None:
    for model_with_subject in (Assignment, CreditGrant):
        post_save.connect(_add_to_list, model_with_subject)
    for model in user_models():
        pre_delete.connect(_user_deleted, model)


def forget_customer(subject_id: str, user: Any) -> None:
    """Removes the customer's names and addresses from our tables.

    The id stays on usage and violations, so that totals and invoices still add up.
    """
    with write_transaction():
        replace_rows([ForgottenSubject(subject=subject_id, at=clock.now())], ["subject"], ["at"])
        names = _names_of(subject_id, user)
        _remove_members(subject_id)
        _remove_labels(subject_id)
        _remove_from_texts(subject_id, names)
        if user is not None:
            _remove_as_author(user)


def _row_to_write(latest: Sighting, stored: Known | None) -> Known | None:
    """The subject's row after this sighting, or None if the stored row is newer or says the same."""
    subject, counted_as, at, own_at = latest
    label, plan = printable(subject.label or "", 190), printable(subject.plan or "", 50).lower()
    if stored is None:
        return Known(subject.id, label, plan, counted_as, at, own_at)
    # A background task may know only the id, so an empty label does not replace the stored one.
    row = Known(subject.id, label or stored.label, plan, counted_as, at, max(own_at, stored.own_at))
    return row if at >= stored.seen_at and _compared_fields(row) != _compared_fields(stored) else None


def _compared_fields(row: Known) -> tuple[object, ...]:
    """The values whose change is worth a write. Times are compared only by their day."""
    return row[:4], local_day(row.seen_at), local_day(row.own_at)


def _add_to_list(instance: Any, created: bool, raw: bool, **kwargs: object) -> None:
    """A customer who has been given a plan or credits is listed before their first request."""
    if created and not raw and not instance.subject.startswith("ip:"):
        row = KnownSubject(
            subject=instance.subject, label=user_labels([instance.subject]).get(instance.subject, "")
        )
        primary(KnownSubject).bulk_create([row], ignore_conflicts=True)


def _user_deleted(instance: Any, using: str, **kwargs: object) -> None:
    live_users = primary(type(instance))
    if using != live_users.db and live_users.filter(pk=instance.pk).exists():
        return  # it is a copy in another database, such as an archive, and the id belongs to the live user
    _query.run(partial(forget_customer, id_of_user(instance), instance))
    # The row of a model that inherits from the user's can be deleted while the user stays.
    if instance._meta.concrete_model is apps.get_model(settings.AUTH_USER_MODEL)._meta.concrete_model:
        remove = partial(_remove_rules, id_of_user(instance))
        if using == app_alias():
            _query.run(remove)
        else:  # a rollback in the users' database would not bring our rows back
            after_commit(partial(_query.run, remove), using)


def _remove_rules(subject_id: str) -> None:
    """Deletes the rules about a user. Their grants stay, because past bills are worked out from them."""
    with write_transaction():
        remove_assignments(subject_id)
        for model in (Override, OverageCap, AccessRule):
            primary(model).filter(subject=subject_id).delete()


def _names_of(subject_id: str, user: Any) -> list[str]:
    """All the customer's names on record. The longest is first, as an email address may hold a username."""
    names = {str(user.get_username()), str(getattr(user, "email", "") or "")} if user is not None else set()
    for model in (KnownSubject, Violation, QuotaNotice, Ban):
        names.update(primary(model).filter(subject=subject_id).values_list("label", flat=True).distinct())
    return sorted(filter(None, names), key=len, reverse=True)


def _remove_members(subject_id: str) -> None:
    """Removes who is a member of the subject, and whose member it is. A later request records that again."""
    primary(KnownSubject).filter(counted_as=subject_id).delete()
    group_rows.remove_members(subject_id)
    for row in primary(KnownSubject).filter(subject=subject_id).exclude(counted_as=""):
        group_rows.remove_members(row.counted_as, subject_id)
    primary(Violation).filter(subject=subject_id).update(member="", member_label="")


def _remove_labels(subject_id: str) -> None:
    for personal_model in (KnownSubject, FailedLogin):
        primary(personal_model).filter(subject=subject_id).delete()
    for model in (QuotaNotice, Ban):
        primary(model).filter(subject=subject_id).update(label="")
    primary(Violation).filter(subject=subject_id).update(label="", address="")
    primary(Violation).filter(member=subject_id).update(member_label="", address="")
    if subject_id.startswith("ip:"):
        primary(Violation).filter(address=subject_id.removeprefix("ip:")).update(address="")
        primary(FailedLogin).filter(address=subject_id.removeprefix("ip:")).update(address="")
    primary(Tally).filter(kind="subject", span__in=(*SPANS, "month"), value=subject_id).update(label="")


def _remove_from_texts(subject_id: str, names: list[str]) -> None:
    """Replaces the customer's names with their id in notes, reasons and the admin's history."""
    texts = [
        (primary(Violation).filter(subject=subject_id, has_note=1), "note"),
        (primary(Violation).filter(member=subject_id, has_note=1), "note"),
        *((primary(model).filter(subject=subject_id), "reason") for model in (Override, AccessRule, Waiver)),
    ]
    if apps.is_installed("django.contrib.admin"):
        history = _admin_history().filter(content_type__model="customer", object_id=subject_id)
        history.update(object_repr=subject_id)
        texts.append((history, "change_message"))
    any_name = re.compile(rf"(?<![A-Za-z0-9])(?:{'|'.join(map(re.escape, names))})(?![A-Za-z0-9])")
    for rows, field in texts if names else ():
        length = rows.model._meta.get_field(field).max_length
        for pk, text in list(rows.values_list("pk", field)):
            if (cleaned := any_name.sub(lambda _: subject_id, text)) != text:
                rows.filter(pk=pk).update(**{field: cleaned[:length]})


def _remove_as_author(user: Any) -> None:
    name = str(user.get_username())
    for model in (Override, CreditGrant, Waiver, Revision):
        primary(model).filter(author=name).update(author="")
    has_used_admin = getattr(user, "is_staff", False) or (
        apps.is_installed("django.contrib.admin") and _admin_history().filter(user=user).exists()
    )
    # This update reads every violation, so it is skipped for users who cannot have reviewed one.
    if has_used_admin:
        primary(Violation).filter(reviewer=name).update(reviewer="")


def _admin_history() -> Any:
    return primary(apps.get_model("admin.LogEntry")).filter(content_type__app_label="django_ratelimit_plans")
