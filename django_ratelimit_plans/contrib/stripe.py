"""Subscriptions from Stripe, and invoices to it. It needs the extra `stripe`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation
from typing import Any, NamedTuple

import stripe

from ..api import payer_of
from ..billing.statements import Statement, invoice_of
from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.text import digest
from ..db.queries import write_transaction
from ..db.rows import replace_rows
from ..identity.caller import NamedCaller
from ..models import Plan, StripeSubscriptions
from ..models.base import primary
from ..subscriptions.assigning import set_subscription

__all__ = ["invoice", "sync"]

Price = Decimal | int | str

NOTHING_DUE = "nothing due"  # the mark of a statement that needs no invoice
_METADATA_KEY = "ratelimit_statement"
_WITH_ACCESS = ("trialing", "active", "past_due")  # Stripe is still retrying a payment that is past due
_NEVER_BEGUN = ("incomplete", "incomplete_expired")
_ENDED = ("canceled", "unpaid", "paused")


class _Seen(NamedTuple):
    """What is kept of one subscription, as a list. Times are in seconds, as Stripe's are."""

    fetched_at: float
    created: int
    runs_until: float  # 0 if it gives no plan


def sync(subject: Any, subscription: Any, *, client: stripe.StripeClient | None = None) -> bool:
    """Gives the subject the newest of their subscriptions that is running.

    Returns False if this subscription does not decide their plan, as when a newer one is running. Given an
    id, it fetches the subscription. An object is taken to have just been fetched.
    """
    customer, fetched_at = payer_of(subject), clock.now() / 1000
    found = _fetched(subscription, client)
    sets_plan, others = _apply(customer, found, fetched_at)
    # When this subscription has ended, the customer may still have an older one, as after a checkout that
    # was made twice.
    for stripe_id in () if found["status"] in _WITH_ACCESS else others:
        other = _fetched(stripe_id, client)
        # A subscription whose metadata names another subject has been moved to that subject.
        if _metadata(other, "subject") == _metadata(found, "subject"):
            sets_plan |= _apply(customer, other, fetched_at)[0]
    return sets_plan


def invoice(
    statement: Statement,
    customer: str,
    *,
    unit_amount: Price | Mapping[str | None, Price],
    currency: str,
    description: str = "",
    client: stripe.StripeClient | None = None,
    **invoice_options: Any,
) -> str | None:
    """Bills the overage and the adjustment on an invoice of their own. Returns its id, or None if 0 is due.

    `unit_amount` is the price of one unit in the currency's smallest unit, or such a price for each plan.
    Stripe forgets an idempotency key after a day, so each call also looks for an invoice that has been begun.
    """
    units = statement.overage + statement.adjustment
    exact = sum((due * _price(unit_amount, plan) for plan, due in statement.due_by_plan.items()), Decimal())
    amount = int(exact.to_integral_value(ROUND_HALF_UP))
    if not (reference := invoice_of(statement)):
        if amount:
            text = description or f"{statement.name}: {units:,} past the quota, to {statement.end:%Y-%m-%d}"
            item = {"amount": amount, "currency": currency, "description": text}
            reference = _send_invoice(_api(client), statement, customer, item, invoice_options)
        statement.mark_invoiced(reference or NOTHING_DUE)
    return None if reference in ("", NOTHING_DUE) else reference


def _fetched(subscription: Any, client: stripe.StripeClient | None) -> dict[str, Any]:
    found = (
        _api(client).subscriptions.retrieve(subscription) if isinstance(subscription, str) else subscription
    )
    found = found.to_dict() if isinstance(found, stripe.StripeObject) else found
    if not isinstance(found, dict) or found.get("status") not in (*_WITH_ACCESS, *_NEVER_BEGUN, *_ENDED):
        raise ValueError(f"Expected a Stripe subscription or its id, not {subscription!r:.200}.")
    return found


def _metadata(stripe_object: dict[str, Any], key: str) -> Any:
    return (stripe_object.get("metadata") or {}).get(key)


def _apply(customer: NamedCaller, subscription: dict[str, Any], fetched_at: float) -> tuple[bool, list[str]]:
    """Records a subscription, and sets the customer's plan if this subscription decides it.

    Returns whether it did, and the ids of their other subscriptions that were running, the newest first.
    """
    stripe_id, terms = subscription.get("id", "-"), _terms_of(subscription)
    runs_until = (terms["ends_at"].timestamp() if terms.get("ends_at") else MAX_VALUE) if terms["plan"] else 0
    seen = _Seen(fetched_at, subscription.get("created", 0), runs_until)
    with write_transaction():
        replace_rows([StripeSubscriptions(subject=customer.named.id)], ["subject"], ["subject"])
        row = primary(StripeSubscriptions).select_for_update().get(subject=customer.named.id)
        known = {key: _Seen(*each) for key, each in row.by_id.items()}
        if stripe_id in known and known[stripe_id].fetched_at > fetched_at:
            return False, []
        others = [key for key, each in known.items() if key != stripe_id and each.runs_until > fetched_at]
        others.sort(key=lambda key: -known[key].created)
        if terms["plan"]:
            sets_plan = not (row.in_force in others and known[row.in_force].created > seen.created)
        else:
            # If no subscription has been in force yet, any plan that the subject has is taken to come from
            # this one, and so ends with it.
            is_first = not row.in_force and stripe_id not in known and subscription["status"] in _ENDED
            sets_plan = is_first or (row.in_force == stripe_id and bool(known[stripe_id].runs_until))
        row.by_id[stripe_id], row.in_force = seen, stripe_id if sets_plan else row.in_force
        row.save()
        if sets_plan:
            set_subscription(customer, **terms)
    return sets_plan, others


def _terms_of(subscription: dict[str, Any]) -> dict[str, Any]:
    """The arguments of set_subscription()."""
    anchor = subscription["billing_cycle_anchor"]
    if subscription["status"] not in _WITH_ACCESS:
        # The anchor stays, so that the last period is as long as the one that was paid for.
        return {"plan": None, "anchor": _time(anchor)}
    item, ends_at = _item_with_plan(subscription), subscription.get("cancel_at")
    if not ends_at and subscription.get("cancel_at_period_end"):
        ends_at = item["current_period_end"]
    return {
        "plan": item["price"]["lookup_key"],
        "quantity": 1 if item.get("quantity") is None else item["quantity"],  # a metered price has none
        # A trial's anchor is the trial's end, and a cancellation may come before that.
        "anchor": _time(min(anchor, ends_at or anchor)),
        "ends_at": _time(ends_at),
        "trial_ends_at": _time(subscription["trial_end"]) if subscription["status"] == "trialing" else None,
    }


def _item_with_plan(subscription: dict[str, Any]) -> Any:
    """The one item whose price has a plan's slug as its lookup key. Other items are add-ons."""
    items, slugs = subscription["items"]["data"], list(primary(Plan).values_list("slug", flat=True))
    with_plan = [each for each in items if (each["price"].get("lookup_key") or "").lower() in slugs]
    if len(with_plan) != 1:
        prices = ", ".join(f"{each['price'].get('id')} ({each['price'].get('lookup_key')})" for each in items)
        raise ValueError(
            f"Exactly one price of {subscription.get('id')} must have a plan's slug as its lookup key. "
            f"Its prices and their keys are: {prices}. The plans are: {', '.join(slugs)}."
        )
    return with_plan[0]


def _send_invoice(
    api: Any, statement: Statement, customer: str, item: dict[str, Any], extra: dict[str, Any]
) -> str:
    """Creates, fills and finalizes an invoice, and returns its id.

    A step that has been taken before is skipped, and idempotency keys make two simultaneous calls act as
    one.
    """
    # The hash keeps apart the statements of two databases that bill through one Stripe account.
    mark = f"{statement.id}-{digest(statement.subject, statement.start.timestamp(), customer)}"
    earlier = api.invoices.list({"customer": customer, "limit": 100}).auto_paging_iter()
    found = next((each for each in earlier if _metadata(each.to_dict(), _METADATA_KEY) == mark), None)
    if found is None:
        metadata = {**extra.get("metadata", {}), _METADATA_KEY: mark}
        draft = {**extra, "customer": customer, "currency": item["currency"], "metadata": metadata}
        draft |= {"auto_advance": False, "pending_invoice_items_behavior": "exclude"}
        found = api.invoices.create(draft, {"idempotency_key": f"{mark} create"})
    if found.status == "draft":
        if not found.lines.data:
            period = {"start": int(statement.start.timestamp()), "end": int(statement.end.timestamp())}
            line = {**item, "customer": customer, "invoice": found.id, "period": period}
            api.invoice_items.create(line, {"idempotency_key": f"{found.id} item"})
        options = {"idempotency_key": f"{found.id} finalize"}
        api.invoices.finalize_invoice(found.id, {"auto_advance": True}, options)
    return str(found.id)


def _api(client: stripe.StripeClient | None) -> Any:
    if client is None and not stripe.api_key:
        raise ValueError("Set stripe.api_key, or pass a StripeClient as `client`.")
    client = client or stripe.StripeClient(
        stripe.api_key or "", base_addresses={"api": stripe.api_base}, max_network_retries=2
    )
    return client.v1


def _price(unit_amount: object, plan: str | None) -> Decimal:
    if isinstance(unit_amount, Mapping):
        if plan not in unit_amount:
            raise ValueError(
                f"There is overage under the plan {plan!r}, and `unit_amount` has no price for it."
            )
        unit_amount = unit_amount[plan]
    try:
        price = Decimal(str(unit_amount))
    except InvalidOperation:
        price = Decimal("NaN")
    if not price.is_finite() or price < 0:
        raise ValueError(f"`unit_amount` is a price of 0 or more, such as '0.02', not {unit_amount!r}.")
    return price


def _time(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
