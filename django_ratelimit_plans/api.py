"""The functions that the package exports. docs/reference.md describes them."""

from collections.abc import AsyncIterator, Callable, Iterator
from datetime import date, datetime
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network
from itertools import islice
from typing import Any

from asgiref.sync import sync_to_async
from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.db.models import Q

from .bans import banning as bans
from .bans.active import live_bans
from .billing import credits, resets
from .billing.charge import charge_caller, check_amount
from .billing.history import Day, Query, by_day
from .billing.reservations import Reservation
from .billing.standing import Standing, Usage
from .conf import conf
from .core.addresses import address_in
from .db.queries import write_transaction
from .identity.caller import Caller, NamedCaller
from .identity.named_caller import named_caller
from .identity.subjects import as_subject, is_user
from .limiter.standalone import Limiter
from .limiter.state import RequestState, state_of
from .login.locks import unlock
from .models import AccessRule, Assignment, Override, Plan, UsageAccount
from .models.base import primary
from .rules.everywhere import check_name
from .rules.subjects import find_plan

__all__ = [
    "Limiter",
    "ablock",
    "acharge",
    "agrant",
    "ahistory",
    "areset",
    "aset_override",
    "aset_plan",
    "aunblock",
    "aunlock",
    "ausage",
    "block",
    "charge",
    "grant",
    "history",
    "reserve",
    "reset",
    "set_override",
    "set_plan",
    "unblock",
    "unlock",
    "usage",
]


def set_plan(
    subject: Any, plan: Plan | str | None, *, expires_at: datetime | None = None, quota_day: int | None = None
) -> None:
    """With `expires_at` it is a trial, which wins until then. None returns to the default plan."""
    if plan is None and expires_at:
        raise ValueError("Only a plan can expire; set_plan(subject, None) takes no expires_at.")
    subject_id, chosen = as_subject(subject).id, find_plan(plan)
    _write_despite_race(partial(_assign, subject_id, chosen, expires_at, quota_day))


def set_override(
    subject: Any,
    name: str,
    rate: str | None,
    *,
    expires_at: datetime | None = None,
    reason: str = "",
    author: str = "",
    only_raises: bool = False,
) -> None:
    """Replaces one limit for one subject. One that expires wins over a lasting one; None removes both."""
    subject_id, name = as_subject(subject).id, name.lower()
    rows = primary(Override).filter(subject=subject_id, name=name)
    if rate is None:
        rows.delete()
        return
    check_name(name)

    def write() -> None:
        if not expires_at:
            rows.exclude(expires_at=None).delete()
        row = rows.filter(expires_at__isnull=not expires_at).first() or Override(
            subject=subject_id, name=name
        )
        row.rate, row.expires_at, row.reason, row.author = rate, expires_at, reason, author
        row.only_raises = only_raises
        row.save()

    _write_despite_race(write)


def usage(subject: Any) -> list[Usage]:
    """The limits on the subject's requests. For a member of an organisation, they include its pool."""
    return Standing(_named(subject)).usage()


def reset(subject: Any, name: str | None = None) -> None:
    """Clears the subject's own counters, under whichever plan they were counted."""
    found, name = _named(subject), name and name.lower()
    if name is not None:
        check_name(name)
    resets.reset(found, name)


def charge(request: Any, name: str, amount: int) -> None:
    """Records a cost that is known only after the work, even past the limit. It takes a subject too."""
    check_amount(amount)
    if conf().enabled:
        charge_caller(*_caller_of(request), name.lower(), amount)


def reserve(who: Any, name: str, amount: int = 1, *, lease: float = 3600) -> Reservation:
    """A context manager, sync and async, that takes the amount or raises LimitExceeded."""
    return Reservation(partial(_caller_of, who), name.lower(), check_amount(amount), lease)


def grant(subject: Any, name: str, amount: int, *, reference: str | None = None) -> bool:
    """Adds prepaid credits to a quota. With a reference that was used before, it only returns False."""
    check_amount(amount, least=1)
    return credits.grant(_payer(subject), name.lower(), amount, None if reference is None else str(reference))


def history(
    subject: Any = None, name: str | None = None, *, start: date | None = None, end: date | None = None
) -> Iterator[Day]:
    """What was used on each day, by subject, name and day. Both dates are included."""
    return by_day(history_query(subject, name, start, end))


async def ahistory(*arguments: Any, **options: Any) -> AsyncIterator[Day]:
    rows = await sync_to_async(history)(*arguments, **options)
    while some := await sync_to_async(lambda: list(islice(rows, 1000)))():
        for row in some:
            yield row


def history_query(subject: Any, name: str | None, start: date | None, end: date | None) -> Query:
    for day in (start, end):
        if day is not None and (not isinstance(day, date) or isinstance(day, datetime)):
            raise ValueError(f"History is kept by day, so give a date, not {day!r}.")
    if start and end and start > end:
        raise ValueError(f"The first day, {start}, is after the last, {end}.")
    name = name and name.lower()
    if name and not primary(UsageAccount).filter(name=name).exists():  # its limit may have been deleted since
        check_name(name)
    return Query(None if subject is None else as_subject(subject).id, name, start, end)


def block(subject: Any, *, expires_at: datetime | None = None, reason: str = "") -> None:
    """Blocks a subject, an address or a network. A block that expires never shortens a lasting one."""
    target = _block_target(subject)

    def write() -> None:
        rows = primary(AccessRule).filter(action="block", expires_at__isnull=not expires_at, **target)
        row = rows.first() or AccessRule(action="block", **target)
        row.expires_at, row.reason = expires_at, reason or row.reason
        row.save()

    _write_despite_race(write)


def unblock(subject: Any) -> int:
    """Removes the blocks and lifts the bans that name exactly this. Returns how many there were."""
    target = _block_target(subject)
    subject_id, same = target.get("subject", ""), Q(**target)
    if subject_id.startswith("ip:") and address_in(subject_id):  # the admin also takes one as a network
        same |= Q(network=str(ip_network(subject_id.removeprefix("ip:"))))
    with write_transaction():
        removed: int = primary(AccessRule).filter(same, action="block").delete()[0]
    return removed + bans.lift(live_bans().filter(subject=subject_id))


agrant = sync_to_async(grant)
ablock = sync_to_async(block)
aunblock = sync_to_async(unblock)
aset_plan = sync_to_async(set_plan)
aset_override = sync_to_async(set_override)
ausage = sync_to_async(usage)
areset = sync_to_async(reset)
acharge = sync_to_async(charge)
aunlock = sync_to_async(unlock)


def _named(subject: Any) -> NamedCaller:
    return named_caller(as_subject(subject), subject if is_user(subject) else None)


def _payer(subject: Any) -> NamedCaller:
    """Any text is an id, so a username in its place would be credited or charged where nobody looks."""
    payer = _named(subject)
    kind, colon, _ = payer.named.id.partition(":")
    if isinstance(subject, str) and (not colon or (kind.lower() == "user" and kind != "user")):
        raise ValueError(f"{subject!r} is not an id such as 'user:42' or 'org:7'. Pass a user or a Subject.")
    return payer


def _caller_of(who: Any) -> tuple[Caller, RequestState]:
    if hasattr(who, "META"):
        return Caller(who, state_of(who)), state_of(who)
    return _payer(who), RequestState()


def _block_target(value: Any) -> dict[str, str]:
    """The field of an access rule that names it."""
    if isinstance(value, IPv4Address | IPv6Address | IPv4Network | IPv6Network):
        value = str(value)
    try:
        subject_id = as_subject(value).id
    except ValueError:  # it is wider than one client
        return {"network": str(ip_network(value.strip().removeprefix("ip:"), strict=False))}
    if isinstance(value, str) and ":" not in subject_id:
        raise ValueError(f"{value!r} is not an address, a network or an id such as 'user:42'.")
    return {"subject": subject_id}


def _assign(subject_id: str, plan: Plan | None, expires_at: datetime | None, quota_day: int | None) -> None:
    """A subject has at most one lasting row and one that expires. Both carry the same billing day."""
    rows = {bool(row.expires_at): row for row in primary(Assignment).filter(subject=subject_id)}
    if quota_day is None:
        quota_day = next((row.quota_day for _, row in sorted(rows.items()) if row.quota_day), None)
    row = rows.pop(bool(expires_at), None) or Assignment(subject=subject_id)
    if plan is None and quota_day is None:
        primary(Assignment).filter(subject=subject_id).delete()
        return
    if not row.pk or (row.plan, row.expires_at, row.quota_day) != (plan, expires_at, quota_day):
        row.plan, row.expires_at, row.quota_day = plan, expires_at, quota_day
        row.save()
    for other in rows.values():
        if plan is None:
            other.delete()
        elif other.quota_day != quota_day:
            other.quota_day = quota_day
            other.save()


def _write_despite_race(write: Callable[[], object]) -> None:
    """A webhook may arrive twice at once. The call that fails to insert finds the row on its retry."""
    for last_try in (False, True):
        try:
            with write_transaction():
                write()
            return
        except IntegrityError:
            if last_try:
                raise
        except ValidationError as error:
            if last_try:
                raise ValueError(" ".join(error.messages)) from error
