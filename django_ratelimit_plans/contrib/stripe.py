"""Subscriptions from Stripe, and invoices to it. It needs the extra `stripe`.

A subscription keeps its plan if its price is the same but no longer names one. A draft invoice that a
crashed run left behind gets the new run's price.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation
from functools import partial
from typing import Any, NamedTuple

import stripe

from ..api import payer_of
from ..billing.statements import Statement, invoice_of
from ..core import clock
from ..core.algorithms import MAX_VALUE
from ..core.errors import logger
from ..core.subjects import is_user_id
from ..core.text import digest
from ..db.queries import write_transaction
from ..db.rows import replace_rows
from ..identity.caller import NamedCaller
from ..identity.users import find_user
from ..models import Assignment, Plan, StripeSubscriptions
from ..models.base import primary
from ..models.customers import MAX_SEATS, find_plan
from ..subscriptions.assigning import set_subscription

__all__ = ["invoice", "sync"]

Price = Decimal | int | str
PlanOf = Callable[[stripe.Subscription], str | None]
Json = dict[str, Any]  # an object of Stripe's, or the parameters of a call

NOTHING_DUE = "nothing due"  # the mark of a statement that needs no invoice
_METADATA_KEY = "ratelimit_statement"
_MAX_KEYS = 20  # idempotency keys for one invoice or line, within the day for which Stripe keeps them
_WITH_ACCESS = ("trialing", "active", "past_due")  # Stripe is still retrying a payment that is past due
_NEVER_BEGUN = ("incomplete", "incomplete_expired")
_ENDED = ("canceled", "unpaid", "paused")


class _Seen(NamedTuple):
    """What is kept of one subscription, as a list. Times are in seconds, as Stripe's are."""

    fetched_at: float = 0
    created: int = 0
    runs_until: float = 0  # 0 if it gives no plan
    # Version 0.3.0 kept only the fields above.
    is_own: bool = True  # False once it has moved to another subject
    price: str | None = None  # the id of the last price that named a plan, or "" if none has
    plan_pk: int | None = None  # of that plan


def sync(
    subject: Any,
    subscription: Any,
    *,
    plan_of: PlanOf | None = None,
    client: stripe.StripeClient | None = None,
) -> bool:
    """Gives the subscription's subject the newest of their subscriptions that is running.

    That subject is the one in its metadata, or else `subject`, or with None the one that it had last.
    Returns False if this subscription does not decide their plan, as when a newer one is running. Given an
    id, it fetches the subscription. An object is taken to have just been fetched.

    A fault in the subscription is logged and gives no plan, since Stripe would retry an error for days and
    the customer would meanwhile keep what they had. A fault in the arguments is raised.
    """
    given, fetched_at = None if subject is None else payer_of(subject), clock.now() / 1000
    found = _fetched(subscription, client)
    sets_plan, waiting = _follow(found, given, plan_of, fetched_at)
    # A customer who has lost this subscription may still have another, as after a double checkout.
    followed = {found.get("id")}
    while waiting:
        stripe_id, customer = waiting.pop(0)
        if stripe_id not in followed:
            followed.add(stripe_id)
            has_set_plan, more = _follow(_fetched(stripe_id, client), customer, plan_of, fetched_at)
            sets_plan, waiting = sets_plan or has_set_plan, waiting + more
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
    """
    parts = [due * _price(unit_amount, plan) for plan, due in statement.due_by_plan.items() if due]
    amount = int(sum(parts, Decimal()).to_integral_value(ROUND_HALF_UP))
    if not (reference := invoice_of(statement)):
        if amount:
            units = statement.overage + statement.adjustment
            what = f"{units:,} past the quota" if min(units, amount) > 0 else "correction of earlier overage"
            text = description or f"{statement.name}: {what}, to {statement.end:%Y-%m-%d}"
            line = {"customer": customer, "amount": amount, "currency": currency, "description": text}
            reference = _send_invoice(_api(client), statement, line, invoice_options)
        statement.mark_invoiced(reference or NOTHING_DUE)
    return None if reference in ("", NOTHING_DUE) else reference


def _fetched(subscription: Any, client: stripe.StripeClient | None) -> Json:
    found = (
        _api(client).subscriptions.retrieve(subscription) if isinstance(subscription, str) else subscription
    )
    found = found.to_dict() if isinstance(found, stripe.StripeObject) else found
    if not isinstance(found, dict) or not {"status", "billing_cycle_anchor"} <= found.keys():
        raise ValueError(f"Expected a Stripe subscription or its id, not {subscription!r:.200}.")
    return found


def _metadata(stripe_object: Json, key: str) -> Any:
    return (stripe_object.get("metadata") or {}).get(key)


def _follow(
    subscription: Json, given: NamedCaller | None, plan_of: PlanOf | None, fetched_at: float
) -> tuple[bool, list[tuple[str, NamedCaller]]]:
    """Applies a subscription to its subject, and takes it from any other that has had it.

    Returns whether it has set a plan, and the other subscriptions to which those subjects may fall back.
    """
    stripe_id, named = subscription.get("id", "-"), _metadata(subscription, "subject")
    rows = primary(StripeSubscriptions).filter(by_id__has_key=stripe_id)
    known = {row.subject: _seen_by(row, subscription) for row in rows}
    last_subject = max(known, key=lambda each: (known[each].fetched_at, known[each].is_own), default="")
    last = known.get(last_subject, _Seen())
    if last.fetched_at > fetched_at or not (named or given or known):
        return False, []
    item, plan = _item_with_plan(subscription, last)
    seen = last._replace(
        fetched_at=fetched_at, created=subscription.get("created", 0), price=last.price or ""
    )
    if plan:
        seen = seen._replace(price=item["price"].get("id", ""), plan_pk=plan.pk)
    terms = _terms_of(subscription, item, _plan_in_force(subscription, plan, plan_of))
    outcomes = []
    try:
        owner = _owner(named, given, last_subject)
        outcomes.append(_apply(owner, subscription, seen._replace(is_own=True), terms))
        known.pop(owner.named.id, None)
    except ValueError as error:
        logger.error("The Stripe subscription %s gives nobody a plan. %s", stripe_id, error)
    ended = _terms_of(subscription, item, None)
    outcomes += [_apply(payer_of(each), subscription, seen._replace(is_own=False), ended) for each in known]
    return any(sets_plan for sets_plan, _ in outcomes), [each for _, others in outcomes for each in others]


def _owner(named: str | None, given: NamedCaller | None, last_subject: str) -> NamedCaller:
    """The subscription's subject. Its metadata comes first, since `given` may be from an old event."""
    try:
        return payer_of(named or last_subject) if named or not given else given
    except ValueError:
        if given:  # the project keeps something other than our ids under that key
            return given
        raise


def _seen_by(row: StripeSubscriptions, subscription: Json) -> _Seen:
    """What the row has kept of the subscription.

    Version 0.3.0 kept no price. If one of the prices has no name, it is taken to be the one that gave the
    subject their plan, and whose lookup key has moved since.
    """
    stripe_id = subscription.get("id", "-")
    seen = _Seen(*row.by_id.get(stripe_id, ()))
    unnamed = [each["price"] for each in subscription["items"]["data"] if not _name_of(each)]
    if seen.price is None and row.in_force == stripe_id and seen.runs_until and len(unnamed) == 1:
        lasting = primary(Assignment).filter(subject=row.subject, expires_at=None)
        return seen._replace(price=unnamed[0]["id"], plan_pk=lasting.values_list("plan", flat=True).first())
    return seen


def _name_of(item: Json) -> str:
    """The slug that the item's price gives, which may be no plan's."""
    return str(_metadata(item["price"], "plan") or item["price"].get("lookup_key") or "").strip().lower()


def _item_with_plan(subscription: Json, seen: _Seen) -> tuple[Json, Plan | None]:
    """The one item whose price names a plan, or else the one whose price did, or else the first with None.

    Other items are add-ons. An old price keeps its subscribers when a new one takes its lookup key.
    """
    items = subscription["items"]["data"]
    pairs = [(item, plan) for plan in primary(Plan) for item in items]
    named = [(item, plan) for item, plan in pairs if _name_of(item) == plan.slug]
    kept = [
        (item, plan)
        for item, plan in pairs
        if (item["price"].get("id"), plan.pk) == (seen.price, seen.plan_pk)
    ]
    with_seats = [(item, plan) for item, plan in named if item.get("quantity") != 0]
    return next((each[0] for each in (with_seats, kept, named) if len(each) == 1), (items[0], None))


def _plan_in_force(subscription: Json, named: Plan | None, plan_of: PlanOf | None) -> Plan | None:
    """The plan that the subscription's status allows, or that `plan_of` chooses."""
    status, stripe_id = subscription["status"], subscription.get("id")
    if status in (*_NEVER_BEGUN, "canceled"):
        return None
    if plan_of:
        try:
            return find_plan(plan_of(stripe.Subscription.construct_from(subscription, None)))
        except (LookupError, ValueError):  # a retry would find the same price, and the same lack of a plan
            logger.exception("The Stripe subscription %s gives no plan, as `plan_of` has none.", stripe_id)
            return None
    if status not in (*_WITH_ACCESS, *_ENDED):
        logger.error(
            "The Stripe subscription %s gives no plan, as its status %r is unknown.", stripe_id, status
        )
    elif status in _WITH_ACCESS and not named:
        logger.error(
            "The Stripe subscription %s gives no plan. Exactly one of its prices must have a plan's slug, in "
            "its metadata as `plan` or as its lookup key. Its prices are: %s. The plans are: %s.",
            stripe_id,
            ", ".join(
                f"{each['price'].get('id')} ({_name_of(each)})" for each in subscription["items"]["data"]
            ),
            ", ".join(primary(Plan).values_list("slug", flat=True)),
        )
    return named if status in _WITH_ACCESS else None


def _terms_of(subscription: Json, item: Json, plan: Plan | None) -> dict[str, Any]:
    """The arguments of set_subscription()."""
    anchor, ends_at = subscription["billing_cycle_anchor"], subscription.get("cancel_at")
    if not plan or item.get("quantity") == 0:
        # The anchor stays, so that the last period is as long as the one that was paid for.
        return {"plan": None, "anchor": _time(anchor)}
    if not ends_at and subscription.get("cancel_at_period_end"):
        ends_at = item["current_period_end"]
    return {
        "plan": plan,
        "quantity": min(item.get("quantity") or 1, MAX_SEATS),  # a metered price has none
        # A trial's anchor is the trial's end, and a cancellation may come before that.
        "anchor": _time(min(anchor, ends_at or anchor)),
        "ends_at": _time(ends_at),
        "trial_ends_at": _time(subscription["trial_end"]) if subscription["status"] == "trialing" else None,
    }


def _apply(
    customer: NamedCaller, subscription: Json, seen: _Seen, terms: dict[str, Any]
) -> tuple[bool, list[tuple[str, NamedCaller]]]:
    """Records a subscription, and sets the customer's plan if this subscription decides it.

    Returns whether it did. If it gives no plan, it also returns their other subscriptions that were running,
    the newest first.
    """
    stripe_id, status, subject_id = subscription.get("id", "-"), subscription["status"], customer.named.id
    runs_until = (terms["ends_at"].timestamp() if terms.get("ends_at") else MAX_VALUE) if terms["plan"] else 0
    with write_transaction():
        replace_rows([StripeSubscriptions(subject=subject_id)], ["subject"], ["subject"])
        row = primary(StripeSubscriptions).select_for_update().get(subject=subject_id)
        known = {key: _Seen(*each) for key, each in row.by_id.items()}
        if stripe_id in known and known[stripe_id].fetched_at > seen.fetched_at:
            return False, []
        others = [
            key for key, each in known.items() if key != stripe_id and each.runs_until > seen.fetched_at
        ]
        others.sort(key=lambda key: -known[key].created)
        if terms["plan"]:
            sets_plan = not (row.in_force in others and known[row.in_force].created > seen.created)
        elif is_user_id(subject_id) and not find_user(subject_id):
            sets_plan = False  # a deleted user's assignment has gone with them
        else:
            # If no subscription has been in force yet, any plan that the subject has is taken to come from
            # this one, and so ends with it. That does not hold for a running one that names no plan.
            has_lapsed = status in _ENDED or (status in _WITH_ACCESS and bool(seen.plan_pk))
            is_first = not row.in_force and stripe_id not in known and has_lapsed
            sets_plan = is_first or (row.in_force == stripe_id and bool(known[stripe_id].runs_until))
        row.by_id[stripe_id] = seen._replace(runs_until=runs_until)
        row.in_force = stripe_id if sets_plan else row.in_force
        row.save()
        if sets_plan:
            set_subscription(customer, **terms)
    return sets_plan, [] if terms["plan"] else [(each, customer) for each in others]


def _send_invoice(api: Any, statement: Statement, line: Json, options: Json) -> str:
    """Creates, fills and finalizes an invoice, and returns its id.

    The invoice and its line each carry the statement's mark, by which a later run finds them and brings them
    up to date. Anyone's webhook may add other lines to the draft.
    """
    # The hash keeps apart the statements of two databases that bill through one Stripe account.
    mark = f"{statement.id}-{digest(statement.subject, statement.start.timestamp(), line['customer'])}"
    draft, line = _prepared(api, statement.subject, line, options)
    draft["metadata"] = {**(draft.get("metadata") or {}), _METADATA_KEY: mark}
    advances, draft["auto_advance"] = draft["auto_advance"], False  # or Stripe might finalize it too early
    period = {"start": int(statement.start.timestamp()), "end": int(statement.end.timestamp())}

    def our_line(invoice_id: str) -> Json | None:
        for each in _listed(api.invoice_items, invoice=invoice_id):
            # Version 0.3.0 did not mark its line, which has the period and begins with the quota's name.
            titles = {(text or "").partition(":")[0] for text in (each["description"], line["description"])}
            if _metadata(each, _METADATA_KEY) == mark or (each["period"] == period and len(titles) == 1):
                return each
        return None

    def our_invoice() -> Json | None:
        listed = _listed(api.invoices, customer=line["customer"])
        marked = (each for each in listed if _metadata(each, _METADATA_KEY) == mark)
        return next((each for each in marked if each["status"] == "draft" or our_line(each["id"])), None)

    fixed = {"customer": line["customer"], "currency": line["currency"]}  # a draft cannot change these
    found, is_new = _find_or_create(our_invoice, api.invoices, draft | fixed, mark)
    invoice_id: str = found["id"]
    if found["status"] != "draft":
        return invoice_id
    if found["currency"].lower() != line["currency"].lower():
        raise ValueError(f"The draft {invoice_id} is in {found['currency']}. Delete it at Stripe first.")
    try:
        if not is_new:
            changes = {"default_tax_rates": draft["default_tax_rates"] or "", "subscription": None}
            api.invoices.update(invoice_id, draft | changes)
        wanted = line | {"invoice": invoice_id, "period": period, "metadata": {_METADATA_KEY: mark}}
        added, is_new = _find_or_create(partial(our_line, invoice_id), api.invoice_items, wanted, invoice_id)
        if not is_new:
            api.invoice_items.update(added["id"], line | dict.fromkeys(fixed))  # None leaves a parameter out
        api.invoices.finalize_invoice(invoice_id, {"auto_advance": advances})
    except stripe.InvalidRequestError:  # that is no failure if a simultaneous call has finalized it
        if api.invoices.retrieve(invoice_id).status == "draft" or not our_line(invoice_id):
            raise
    return invoice_id


def _subscription_for(api: Any, subject_id: str, customer: str, chosen: str | None) -> tuple[Json, Json]:
    """The subscription that an invoice takes after, and its plan's item. Both are empty if there is none.

    Checkout puts the card and the tax settings there, and an invoice of its own inherits neither.
    """
    row = primary(StripeSubscriptions).filter(subject=subject_id).first() or StripeSubscriptions()
    listed = _listed(
        api.subscriptions, customer=customer, status="all", expand=["data.default_payment_method"]
    )
    found = max(  # the list begins with the newest, which wins a tie
        (each for each in listed if each["status"] not in _NEVER_BEGUN),
        key=lambda each: (each["id"] == chosen, each["id"] == row.in_force, each["status"] in _WITH_ACCESS),
        default={},
    )
    return found, _item_with_plan(found, _seen_by(row, found))[0] if found else {}


def _draft_like(subscription: Json, item: Json, options: Json) -> Json:
    """The parameters of an invoice that is collected and taxed as the subscription is. None leaves one out.

    An option replaces the setting of its name, and any that Stripe would refuse beside it or prefer to it.
    """
    ways_to_pay = (subscription.get("payment_settings") or {}).get("payment_method_types")
    draft = {
        "auto_advance": not subscription.get("pause_collection"),
        "collection_method": subscription.get("collection_method"),
        "payment_settings": {"payment_method_types": ways_to_pay or None},
        "account_tax_ids": (subscription.get("invoice_settings") or {}).get("account_tax_ids") or None,
        "automatic_tax": {"enabled": False},
        "default_tax_rates": None,
    }
    if (draft | options)["collection_method"] == "send_invoice" and "due_date" not in options:
        draft["days_until_due"] = subscription.get("days_until_due")
    if not options.keys() & {"default_payment_method", "default_source"}:
        card = subscription.get("default_payment_method") or {}  # one that has been removed has no customer
        draft["default_payment_method"] = card["id"] if card.get("customer") else None
        draft["default_source"] = subscription.get("default_source")
    if subscription and not options.keys() & {"automatic_tax", "default_tax_rates"}:
        rates = item.get("tax_rates") or subscription.get("default_tax_rates") or ()
        draft["default_tax_rates"] = [each["id"] for each in rates] or None
        draft["automatic_tax"] = {"enabled": subscription["automatic_tax"]["enabled"]}
    return draft | options


def _prepared(api: Any, subject_id: str, line: Json, options: Json) -> tuple[Json, Json]:
    """The parameters of the invoice, and those of its line with what automatic tax needs to know of it."""
    subscription, item = _subscription_for(api, subject_id, line["customer"], options.get("subscription"))
    draft = _draft_like(subscription, item, options)
    if line["amount"] < 0:  # Stripe refuses a negative line on an invoice with automatic tax
        draft["automatic_tax"] = {"enabled": False}
    elif item and (draft["automatic_tax"] or {}).get("enabled"):
        line = line | {"tax_code": api.products.retrieve(item["price"]["product"]).tax_code}
        if item["price"]["tax_behavior"] != "unspecified":  # which leaves it to the account's default
            line["tax_behavior"] = item["price"]["tax_behavior"]
    return draft, line


def _listed(service: Any, **filters: Any) -> Iterator[Json]:
    return (each.to_dict() for each in service.list({**filters, "limit": 100}).auto_paging_iter())


def _find_or_create(
    find: Callable[[], Json | None], service: Any, params: Json, key: str
) -> tuple[Json, bool]:
    """Returns the object, and whether this call has made it.

    An idempotency key makes simultaneous calls act as one, but Stripe forgets it after a day, so this looks
    first. Within that day Stripe repeats the key's first answer, even an error, and refuses other parameters.
    So if a used key has left nothing to find, the next key is tried. All callers try them in one order.
    """
    for number in range(_MAX_KEYS):
        if found := find():
            return found, False
        try:
            made = service.create(params, {"idempotency_key": f"{key} {number}"})
            if not _is_replay(made.last_response.headers):
                return made.to_dict(), True
        except stripe.StripeError as error:
            # The same error with the status 409 means that another call with the key is still running.
            has_other_params = isinstance(error, stripe.IdempotencyError) and error.http_status == 400
            if not (has_other_params or _is_replay(error.headers or {})):
                raise
    raise ValueError(f"Stripe has failed {_MAX_KEYS} times to make this invoice. Try again in a day.")


def _is_replay(headers: Mapping[str, str]) -> bool:
    return any(name.lower() == "idempotent-replayed" for name in headers)


def _api(client: stripe.StripeClient | None) -> Any:
    """The client's services, or those of a client that has the stripe package's global settings."""
    if client is None and not stripe.api_key:
        raise ValueError("Set stripe.api_key, or pass a StripeClient as `client`.")
    transport: Any = {"http_client": stripe.default_http_client}
    if not stripe.default_http_client:
        transport = {"proxy": stripe.proxy, "verify_ssl_certs": stripe.verify_ssl_certs}
    client = client or stripe.StripeClient(
        stripe.api_key or "",
        base_addresses={"api": stripe.api_base},
        max_network_retries=stripe.max_network_retries,
        **transport,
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
