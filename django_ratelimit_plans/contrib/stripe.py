"""Subscriptions from Stripe, and invoices to it. It needs the extra `stripe`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation
from typing import Any

import stripe

from ..api import payer_of
from ..billing.statements import Statement, invoice_of
from ..billing.subscriptions import set_subscription
from ..core import clock
from ..core.text import digest
from ..db.queries import write_transaction
from ..db.times import to_aware
from ..identity.caller import NamedCaller
from ..models import Plan
from ..models.base import primary

__all__ = ["invoice", "sync"]

Price = Decimal | int | str

NOTHING_DUE = "nothing due"  # the mark of a statement that needs no invoice
_METADATA_KEY = "ratelimit_statement"
_WITH_ACCESS = ("trialing", "active", "past_due")  # Stripe is still retrying a payment that is past due
_NEVER_BEGUN = ("incomplete", "incomplete_expired")
_ENDED = ("canceled", "unpaid", "paused")


def sync(subject: Any, subscription: Any, *, client: stripe.StripeClient | None = None) -> bool:
    """States the subject's subscription as Stripe has it. Returns False if that is no news of their plan.

    Given an id, it fetches the subscription. An object is taken to have just been fetched.
    """
    customer, as_of = payer_of(subject), to_aware(clock.now())
    if not isinstance(subscription, str):
        return _state(customer, subscription, as_of)
    api = _api(client)
    found = api.subscriptions.retrieve(subscription)
    others = []
    if found.status in _ENDED:  # they may still have another, as after a checkout that was made twice
        running = api.subscriptions.list({"customer": found.customer, "limit": 100}).auto_paging_iter()
        others = [each for each in running if _is_running_beside(each.to_dict(), found.to_dict())]
    with write_transaction():
        changed = [_state(customer, each, as_of) for each in (found, *others)]
    return any(changed)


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


def _state(customer: NamedCaller, subscription: Any, as_of: datetime) -> bool:
    found = subscription.to_dict() if isinstance(subscription, stripe.StripeObject) else subscription
    if not isinstance(found, dict) or found.get("status") not in (*_WITH_ACCESS, *_NEVER_BEGUN, *_ENDED):
        raise ValueError(f"Expected a Stripe subscription or its id, not {subscription!r:.200}.")
    if found["status"] in _NEVER_BEGUN:
        return False
    terms: dict[str, Any] = _terms_of(found) if found["status"] in _WITH_ACCESS else {"plan": None}
    # The anchor stays after the end, so that the last period is as long as the one that was paid for.
    terms.setdefault("anchor", _time(found["billing_cycle_anchor"]))
    source = {"as_of": as_of, "provider_id": found.get("id", ""), "provider_created": found.get("created")}
    return set_subscription(customer, **terms, **source)


def _is_running_beside(other: dict[str, Any], ended: dict[str, Any]) -> bool:
    """One customer of Stripe's may pay for several subjects, and for what is not ours."""
    owners = {(each.get("metadata") or {}).get("subject") for each in (other, ended)}
    return other["status"] in _WITH_ACCESS and len(owners) == 1 and len(_items_with_plan(other)) == 1


def _terms_of(subscription: dict[str, Any]) -> dict[str, Any]:
    item = _item_with_plan(subscription)
    ends_at, anchor = subscription.get("cancel_at"), subscription["billing_cycle_anchor"]
    if not ends_at and subscription.get("cancel_at_period_end"):
        ends_at = item["current_period_end"]
    # A trial's anchor is its end, and it may be cancelled for an earlier time.
    anchor = min(anchor, ends_at or anchor)
    return {
        "plan": item["price"]["lookup_key"],
        "quantity": 1 if item.get("quantity") is None else item["quantity"],  # a metered price has none
        "anchor": _time(anchor),
        "ends_at": _time(ends_at),
        "trial_ends_at": _time(subscription["trial_end"]) if subscription["status"] == "trialing" else None,
    }


def _items_with_plan(subscription: dict[str, Any]) -> list[Any]:
    """Its other items are add-ons, which are not ours."""
    slugs = set(primary(Plan).values_list("slug", flat=True))
    return [
        each
        for each in subscription["items"]["data"]
        if (each["price"].get("lookup_key") or "").lower() in slugs
    ]


def _item_with_plan(subscription: dict[str, Any]) -> Any:
    if len(found := _items_with_plan(subscription)) != 1:
        prices = [each["price"] for each in subscription["items"]["data"]]
        raise ValueError(
            f"Exactly one price of {subscription.get('id')} must have a plan's slug as its lookup key. Its "
            "prices and their keys are: "
            + ", ".join(f"{each.get('id')} ({each.get('lookup_key')})" for each in prices)
        )
    return found[0]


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
