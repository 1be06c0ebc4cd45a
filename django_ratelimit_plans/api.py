"""The functions that the package exports. `__all__` in __init__.py lists them.

docs/reference.md describes each. An import of the form `x as x` tells type checkers that the name is
exported.
"""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from datetime import date, datetime
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from asgiref.sync import sync_to_async

from .bans import banning as bans
from .bans.gate import live_bans
from .billing import credits, waivers
from .billing.credits import set_cap
from .billing.statements import Statement
from .billing.statements import statements as closed_statements
from .billing.usage import usage_of
from .conf import conf
from .core.addresses import Address, Network, is_inside, parse_network, resembles_address
from .core.text import check_visible
from .db.queries import write_despite_race, write_transaction
from .db.times import check_moment, storable_moment, to_milliseconds
from .identity.caller import Caller, NamedCaller
from .identity.named_caller import named_caller
from .identity.users import as_subject, find_user, is_user
from .insights.customers.known import forget_customer
from .insights.customers.lookup import check_is_no_host
from .insights.traffic.estimates import aestimate as aestimate
from .insights.traffic.estimates import estimate as estimate
from .limiter.standalone import Limiter as Limiter
from .limiter.state import RequestState, state_of
from .login.locks import unlock as unlock
from .models import AccessRule, Override, Plan, UsageAccount
from .models.base import primary
from .models.customers import find_plan
from .quotas import customer_limits
from .quotas.breakdown import BreakdownRow, clean_names, usage_by
from .quotas.charge import charge_caller, check_amount
from .quotas.customer_limits import CustomerLimits, Usage
from .quotas.history import Day, HistoryQuery, by_day
from .quotas.ledger.groups import clean_tags
from .quotas.ledger.references import clean_reference
from .quotas.reservations import Reservation
from .rules.access import naming
from .rules.cache import rule_cache
from .rules.names import check_name, clean_name, evaluate_everywhere, key_of, present_name
from .subscriptions import assigning
from .subscriptions.pricing import list_plans as list_plans

T = TypeVar("T")


def set_plan(
    subject: Any, plan: Plan | str | None, *, expires_at: datetime | None = None, quota_day: int | None = None
) -> None:
    """Puts a subject on a plan. None returns the subject to the default plan.

    With `expires_at` the plan is a trial, which takes the place of the lasting plan until then.
    """
    expires_at = storable_moment("expires_at", expires_at)
    if quota_day is not None and (type(quota_day) is not int or not 1 <= quota_day <= 31):
        raise ValueError(f"`quota_day` is a whole number from 1 to 31, not {quota_day!r}.")
    if plan is None and expires_at:
        raise ValueError("Only a plan can expire; set_plan(subject, None) takes no expires_at.")
    assigning.set_plan(_named(subject), find_plan(plan), expires_at, quota_day)


def set_subscription(
    subject: Any,
    plan: Plan | str | None,
    *,
    anchor: datetime | None = None,
    quantity: int = 1,
    ends_at: datetime | None = None,
    then: Plan | str | None = None,
    as_of: datetime | None = None,
) -> bool:
    """Replaces the subject's whole subscription.

    If `as_of` is older than that of the stored subscription, nothing changes and the result is False.
    """
    return assigning.set_subscription(
        payer_of(subject), plan, anchor=anchor, quantity=quantity, ends_at=ends_at, then=then, as_of=as_of
    )


def subscription(subject: Any) -> assigning.Subscription:
    """The plan and the period that the subject's requests meet. A member has its organisation's."""
    return assigning.subscription_of(evaluate_everywhere(payer_of(subject)))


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
    """Replaces one limit's rate for one subject.

    An override that expires wins over a lasting one. A rate of None removes both.
    """
    subject_id, name = as_subject(subject).id, _name(name)
    rows = primary(Override).filter(subject=subject_id, name=name)
    if rate is None:
        rows.delete()
        return
    check_name(name)
    expires_at = storable_moment("expires_at", expires_at)
    rate, reason, author = _text("rate", rate), _text("reason", reason), _text("author", author)
    if only_raises not in (True, False):
        raise ValueError(f"`only_raises` is True or False, not {only_raises!r}.")

    def write() -> None:
        if not expires_at:
            rows.exclude(expires_at=None).delete()
        row = rows.filter(expires_at__isnull=not expires_at).first() or Override(
            subject=subject_id, name=name
        )
        row.rate, row.expires_at, row.reason, row.author = rate, expires_at, reason, author
        row.only_raises = only_raises
        row.save()

    write_despite_race(write)


def usage(subject: Any) -> list[Usage]:
    """The limits on the subject's requests. For a member of an organisation, they include its pool."""
    return usage_of(CustomerLimits(_named(subject)))


def reset(subject: Any, name: str | None = None) -> None:
    """Clears the subject's own counters, under whichever plan they were counted."""
    if name is not None:
        check_name(name := _name(name))
    customer_limits.reset(_named(subject), name)


def charge(
    request: Any,
    name: str,
    amount: int,
    *,
    reference: str | None = None,
    tags: Mapping[str, Any] | None = None,
) -> bool:
    """Records a cost that is known only after the work, even past the limit.

    `request` may also be a subject. If the reference was used before, nothing is charged and the result is
    False.
    """
    check_amount(amount)
    reference = None if reference is None else clean_reference(reference)
    usage_tags = clean_tags(tags)
    return not conf().enabled or charge_caller(
        *_caller_of(request), clean_name(name), amount, reference, usage_tags
    )


def reserve(
    who: Any, name: str, amount: int = 1, *, lease: float = 3600, tags: Mapping[str, Any] | None = None
) -> Reservation:
    """A context manager, sync and async, that takes the amount or raises LimitExceeded."""
    return Reservation(
        partial(_caller_of, who), clean_name(name), check_amount(amount), lease, clean_tags(tags)
    )


def grant(
    subject: Any, name: str, amount: int, *, reference: str | None = None, expires_at: datetime | None = None
) -> bool:
    """Adds prepaid credits to a quota. If the reference was used before, it adds none and returns False."""
    check_amount(amount, least=1)
    reference = None if reference is None else clean_reference(reference)
    end = check_moment("expires_at", expires_at)
    return credits.grant(payer_of(subject), _name(name), amount, reference, end)


def revoke(subject: Any, name: str, reference: str) -> int:
    """Takes back what is unspent of a grant, and returns how much."""
    return credits.revoke(
        credits.find_grant(payer_of(subject).named.id, _name(name), clean_reference(reference))
    )


def waive(
    subject: Any, name: str, amount: int, *, reference: str, reason: str = "", author: str = ""
) -> bool:
    """Takes overage off what is invoiced, the latest first. Returns False for a repeated reference."""
    check_amount(amount, least=1)
    reason, author = _text("reason", reason, 500), _text("author", author, 150)
    return waivers.waive(payer_of(subject), _name(name), amount, clean_reference(reference), reason, author)


def set_overage_cap(subject: Any, name: str, amount: int | None) -> None:
    """The most overage that the subject may run up in one period. None removes the cap."""
    set_cap(payer_of(subject), _name(name), None if amount is None else check_amount(amount))


def statements(subject: Any = None, *, invoiced: bool | None = None) -> Iterator[Statement]:
    """Closes the periods that have ended, and yields their statements, the oldest first."""
    if invoiced not in (None, True, False):
        raise ValueError(f"`invoiced` is True, False or None, not {invoiced!r}.")
    return closed_statements(None if subject is None else payer_of(subject).named.id, invoiced)


def forget(subject: Any) -> None:
    """Removes a customer's name, addresses and members. Usage and statements stay, under the id."""
    customer = payer_of(subject)
    forget_customer(customer.named.id, customer.user or find_user(customer.named.id))


def history(
    subject: Any = None, name: str | None = None, *, start: date | None = None, end: date | None = None
) -> Iterator[Day]:
    """What was used on each day, by subject, name and day. Both dates are included."""
    return by_day(history_query(subject, name, start, end))


def breakdown(
    subject: Any, name: str, by: str | Sequence[str], *, start: date | None = None, end: date | None = None
) -> list[BreakdownRow]:
    """What was used of a quota, added up by tags, by "member" or by "day". Both dates are included."""
    return usage_by(history_query(payer_of(subject).named, _name(name), start, end), clean_names(by))


def ahistory(*arguments: Any, **options: Any) -> AsyncIterator[Day]:
    return _in_pieces(partial(history, *arguments, **options))


def astatements(subject: Any = None, *, invoiced: bool | None = None) -> AsyncIterator[Statement]:
    return _in_pieces(partial(statements, subject, invoiced=invoiced))


async def _in_pieces(start: Callable[[], Iterator[T]]) -> AsyncIterator[T]:
    """Reads a sync iterator in a thread, a thousand rows at a time."""
    rows = await sync_to_async(start)()
    while some := await sync_to_async(lambda: list(islice(rows, 1000)))():
        for row in some:
            yield row


def history_query(subject: Any, name: str | None, start: date | None, end: date | None) -> HistoryQuery:
    for day in (start, end):
        if day is not None and (not isinstance(day, date) or isinstance(day, datetime)):
            raise ValueError(f"History is kept by day, so give a date, not {day!r}.")
    if start and end and start > end:
        raise ValueError(f"The first day, {start}, is after the last, {end}.")
    key = None if name in (None, "") else key_of(name := _name(name))
    # A name that has recorded usage is not checked, because its limit may have been deleted since.
    if name and not primary(UsageAccount).filter(limit_key=key).exists():
        check_name(name)
    return HistoryQuery(None if subject is None else as_subject(subject).id, key, start, end)


def block(subject: Any, *, expires_at: datetime | None = None, reason: str = "") -> None:
    """Blocks a subject, an address or a network. It never shortens a block that is there."""
    target, reason = block_target(subject), _text("reason", reason)
    expires_at = storable_moment("expires_at", expires_at)
    if isinstance(subject, str):
        check_is_no_host(target.get("subject", ""))

    def write() -> None:
        rows = primary(AccessRule).filter(action="block", expires_at__isnull=not expires_at, **target)
        row = rows.select_for_update().order_by("pk").first() or AccessRule(action="block", **target)
        row.expires_at = max(row.expires_at or expires_at, expires_at, key=to_milliseconds)
        row.reason = reason or row.reason
        row.save()

    write_despite_race(write)


def unblock(subject: Any) -> int:
    """Removes the blocks and bans on a subject, an address or all of a network. Returns how many."""
    target = block_target(subject)
    blocks = primary(AccessRule).filter(action="block")
    if subject_id := target.get("subject"):
        rows, banned = list(blocks.filter(naming(subject_id))), live_bans().filter(subject=subject_id)
    else:
        network = parse_network(target["network"])
        rows = [row for row in blocks if is_inside(row.network or row.subject, network)]
        banned = [
            ban for ban in live_bans().filter(subject__startswith="ip:") if is_inside(ban.subject, network)
        ]
    with write_transaction():
        removed: int = sum(row.delete()[0] for row in rows)
    return removed + bans.lift(banned)


abreakdown = sync_to_async(breakdown)
awaive = sync_to_async(waive)
agrant = sync_to_async(grant)
ablock = sync_to_async(block)
aunblock = sync_to_async(unblock)
aset_plan = sync_to_async(set_plan)
aset_override = sync_to_async(set_override)
ausage = sync_to_async(usage)
areset = sync_to_async(reset)
acharge = sync_to_async(charge)
aset_subscription = sync_to_async(set_subscription)
asubscription = sync_to_async(subscription)
arevoke = sync_to_async(revoke)
aset_overage_cap = sync_to_async(set_overage_cap)
alist_plans = sync_to_async(list_plans)
aforget = sync_to_async(forget)
aunlock = sync_to_async(unlock)


def _name(name: object) -> str:
    """The limit's present name. A row that was stored under an outdated one would never apply."""
    return present_name(clean_name(name), rule_cache.confirmed_rulebook())


def _text(name: str, value: object, length: int | None = None) -> str:
    """Converts any value, such as a lazy translation or a user, to text that a database can store."""
    text = "" if value is None else str(value)
    if length and len(text) > length:
        raise ValueError(f"`{name}` can have at most {length} characters, and has {len(text)}.")
    if any(each == "\0" or "\ud800" <= each <= "\udfff" for each in text):
        raise ValueError(
            f"`{name}` has a NUL or a lone surrogate, which a database cannot store: {text!r:.120}."
        )
    return text


def _named(subject: Any) -> NamedCaller:
    return named_caller(as_subject(subject), subject if is_user(subject) else None)


def payer_of(subject: Any) -> NamedCaller:
    """The caller that a billing function acts on. Text that does not look like an id is refused.

    Any text can be a subject id, so a username passed by mistake would be credited or charged under an id
    that nobody looks at.
    """
    payer = _named(subject)
    kind, colon, _ = payer.named.id.partition(":")
    if isinstance(subject, str) and (not colon or (kind.lower() == "user" and kind != "user")):
        raise ValueError(f"{subject!r} is not an id such as 'user:42' or 'org:7'. Pass a user or a Subject.")
    return payer


def _caller_of(who: Any) -> tuple[Caller, RequestState]:
    if hasattr(who, "META"):
        return Caller(who, state_of(who)), state_of(who)
    return payer_of(who), RequestState()


def block_target(value: Any) -> dict[str, str]:
    """The field and value of an access rule for this target, such as {'network': '203.0.113.0/24'}."""
    is_text = isinstance(value, str | Address | Network)
    text = check_visible(str(value).strip()) if is_text else as_subject(value).id
    if resembles_address(text):
        network = str(parse_network(text))
        try:
            return {"subject": as_subject(network).id}
        except ValueError:  # it is wider than one client
            return {"network": network}
    kind, _, rest = text.partition(":")
    is_misspelt = kind.strip().lower() == "user" and (kind != "user" or " " in rest or "," in rest)
    if is_text and (not kind or not rest or rest.startswith("//") or is_misspelt):
        raise ValueError(f"{value!r} is not an address, a network or an id such as 'user:42'.")
    return {"subject": as_subject(text).id if is_text else text}
