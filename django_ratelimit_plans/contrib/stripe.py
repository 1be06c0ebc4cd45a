"""Subscriptions from Stripe, and invoices to it. It needs the extra `stripe`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation
from typing import Any, NamedTuple

import stripe

from ..api import payer_of
from ..billing.statements import Statement, invoice_of
from ..billing.subscriptions import set_subscription
from ..core import clock
from ..core.text import digest
from ..db.queries import write_transaction
from ..db.rows import insert_and_lock
from ..models import Plan, StripeSubscriptions
from ..models.base import primary

__all__ = ["invoice", "sync"]

Price = Decimal | int | str

NOTHING_DUE = "nothing due"  # the mark of a statement that needs no invoice
_METADATA_KEY = "ratelimit_statement"
_WITH_ACCESS = ("trialing", "active", "past_due")  # Stripe is still retrying a payment that is past due
_NEVER_BEGUN = ("incomplete", "incomplete_expired")
_ENDED = ("canceled", "unpaid", "paused")


class _Terms(NamedTuple):
    """One subscription, as it was fetched. It is stored as a list. Times are in seconds, as Stripe's are."""

    fetched_at: float
    created: int
    anchor: int
    plan: str | None = None  # None once it has ended
    quantity: int = 1
    ends_at: int | None = None
    trial_ends_at: int | None = None


def sync(subject: Any, subscription: Any, *, client: stripe.StripeClient | None = None) -> bool:
    """Gives the subject the newest of their subscriptions that is running. False if this one has no say.

    Given an id, it fetches the subscription. An object is taken to have just been fetched.
    """
    customer, fetched_at = payer_of(subject), clock.now() / 1000
    if isinstance(subscription, str):
        subscription = _api(client).subscriptions.retrieve(subscription)
    found = subscription.to_dict() if isinstance(subscription, stripe.StripeObject) else subscription
    if not isinstance(found, dict) or found.get("status") not in (*_WITH_ACCESS, *_NEVER_BEGUN, *_ENDED):
        raise ValueError(f"Expected a Stripe subscription or its id, not {subscription!r:.200}.")
    if found["status"] in _NEVER_BEGUN:
        return False
    terms = _terms_of(found, fetched_at)
    with write_transaction():
        chosen = _remember(customer.named.id, found.get("id", ""), terms)
        if chosen is None:
            return False
        return set_subscription(
            customer,
            chosen.plan,
            anchor=_time(chosen.anchor),
            quantity=chosen.quantity,
            ends_at=_time(chosen.ends_at),
            trial_ends_at=_time(chosen.trial_ends_at),
        )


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


def _remember(subject_id: str, stripe_id: str, terms: _Terms) -> _Terms | None:
    """Returns what the subject now has, or None if this has no bearing on that. It locks until the commit."""
    rows = insert_and_lock([StripeSubscriptions(subject=subject_id)], ["subject"])
    row = rows.select_for_update().get(subject=subject_id)
    known = {key: _Terms(*each) for key, each in row.by_id.items()}
    if stripe_id in known and known[stripe_id].fetched_at > terms.fetched_at:
        return None
    # At the first sync, the plan that the subject has is taken to be this subscription's.
    was_chosen = _newest_running(known) == stripe_id or not known
    row.by_id = known = {**known, stripe_id: terms}
    row.save()
    chosen = _newest_running(known)
    # After the last has ended its anchor stays, so that the period is as long as the one that was paid for.
    return known[stripe_id if chosen is None else chosen] if was_chosen or chosen == stripe_id else None


def _newest_running(known: dict[str, _Terms]) -> str | None:
    running = [(each.created, stripe_id) for stripe_id, each in known.items() if each.plan]
    return max(running)[1] if running else None


def _terms_of(subscription: dict[str, Any], fetched_at: float) -> _Terms:
    terms = _Terms(fetched_at, subscription.get("created", 0), subscription["billing_cycle_anchor"])
    if subscription["status"] in _ENDED:
        return terms
    item, ends_at = _item_with_plan(subscription), subscription.get("cancel_at")
    if not ends_at and subscription.get("cancel_at_period_end"):
        ends_at = item["current_period_end"]
    return terms._replace(
        plan=item["price"]["lookup_key"],
        quantity=1 if item.get("quantity") is None else item["quantity"],  # a metered price has none
        anchor=min(terms.anchor, ends_at or terms.anchor),  # a trial's is its end, and it may be cut short
        ends_at=ends_at,
        trial_ends_at=subscription["trial_end"] if subscription["status"] == "trialing" else None,
    )


def _item_with_plan(subscription: dict[str, Any]) -> Any:
    """Its other items are add-ons, which are not ours."""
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
    """Each step is skipped if it has been taken, and its key makes two calls at once into one."""
    # The hash keeps apart the statements of two databases that bill through one Stripe account.
    mark = f"{statement.id}-{digest(statement.subject, statement.start.timestamp(), customer)}"
    earlier = api.invoices.list({"customer": customer, "limit": 100}).auto_paging_iter()
    found = next((each for each in earlier if _mark_of(each) == mark), None)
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


def _mark_of(invoice: Any) -> Any:
    return (invoice.to_dict().get("metadata") or {}).get(_METADATA_KEY)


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
