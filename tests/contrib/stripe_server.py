"""The calls of Stripe's API that contrib/stripe.py makes, as strict as Stripe's own sources describe them.

The parameters of each call are checked against the installed stripe package's types, which Stripe generates
from its API's specification. Most of the other rules are in those types' docstrings.
"""

import json
import re
import sys
import threading
from copy import deepcopy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlsplit

import stripe.params

PAGE_SIZE = 2  # a list may have fewer than were asked for
MINIMUM_CHARGE = 50
# The method of the server, and the name of the type of its parameters.
ROUTES = {
    "GET /v1/subscriptions": ("list_subscriptions", "SubscriptionList"),
    "GET /v1/subscriptions/*": ("get_subscription", "SubscriptionRetrieve"),
    "GET /v1/products/*": ("get_product", "ProductRetrieve"),
    "POST /v1/prices": ("create_price", "PriceCreate"),
    "GET /v1/invoices": ("list_invoices", "InvoiceList"),
    "GET /v1/invoices/*": ("get_invoice", "InvoiceRetrieve"),
    "POST /v1/invoices": ("create_invoice", "InvoiceCreate"),
    "POST /v1/invoices/*": ("update_invoice", "InvoiceUpdate"),
    "POST /v1/invoices/*/finalize": ("finalize", "InvoiceFinalizeInvoice"),
    "GET /v1/invoiceitems": ("list_items", "InvoiceItemList"),
    "POST /v1/invoiceitems": ("create_item", "InvoiceItemCreate"),
    "POST /v1/invoiceitems/*": ("update_item", "InvoiceItemUpdate"),
}


class Refusal(Exception):
    def __init__(self, message, status=400, kind="invalid_request_error"):
        self.answer = status, {"error": {"type": kind, "message": message}}


def require(condition, message):
    if not condition:
        raise Refusal(message)


def find(objects, id):
    if id not in objects:
        raise Refusal(f"No such object: {id!r}", 404)
    return objects[id]


def nested(text):
    """Turns the form `a[b]=c` into {"a": {"b": "c"}}. A list comes out as a dict by position."""
    found = {}
    for name, value in parse_qsl(text, keep_blank_values=True):
        *parents, last = re.findall(r"[^\[\]]+", name)
        place = found
        for parent in parents:
            place = place.setdefault(parent, {})
        place[last] = value
    return found


def checked(params, kind):
    """Returns the parameters with their lists, numbers and booleans, if they fit the TypedDict `kind`."""
    found = {}
    for name, value in params.items():
        is_known = name in kind.__annotations__ and name not in stripe.RequestOptions.__annotations__
        require(is_known, f"Received unknown parameter: {name}")
        hint = str(kind.__annotations__[name]).replace("\\", "")
        inner = re.search(r"\b\w+Params\w+", hint)
        if value == "":
            require("Literal['']" in hint, f"You passed an empty string for {name}, which cannot be unset")
        elif "List[" in hint:
            require(isinstance(value, dict), f"Invalid array: {name}")
            value = list(value.values())
            require(inner or all(isinstance(each, str) for each in value), f"Invalid string in {name}")
        elif inner:
            require(isinstance(value, dict), f"Invalid object: {name}")
            value = checked(value, getattr(sys.modules[kind.__module__], inner[0]))
        elif re.search(r"\bbool\b", hint):
            require(value in ("true", "false", "True", "False"), f"Invalid boolean: {name}")
            value = value.lower() == "true"
        elif re.search(r"\bint\b", hint):
            require(re.fullmatch(r"-?\d+", value), f"Invalid integer: {name}")
            value = int(value)
        elif "Dict[" not in hint:
            choices = re.findall(r"'(\w+)'", hint) if re.search(r"Literal\['\w", hint) else ()
            require(isinstance(value, str) and (not choices or value in choices), f"Invalid {name}")
        found[name] = value
    return found


def page(path, objects, params):
    newest_first = list(reversed(objects))
    ids = [each["id"] for each in newest_first]
    rest = newest_first[ids.index(params["starting_after"]) + 1 if "starting_after" in params else 0 :]
    return {"object": "list", "url": path, "data": rest[:PAGE_SIZE], "has_more": len(rest) > PAGE_SIZE}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(urlsplit(self.path).query, None)

    def do_POST(self):
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.answer(form, self.headers["Idempotency-Key"])

    def answer(self, form, key):
        with self.server.lock:
            try:
                status, body, is_replay = self.server.call(self.command, self.path, nested(form), key)
            except Refusal as refusal:
                (status, body), is_replay = refusal.answer, False
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if is_replay:
            self.send_header("Idempotent-Replayed", "true")
        if status == 500:  # a retry would only get the stored answer
            self.send_header("Stripe-Should-Retry", "false")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class StripeServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.lock = f"http://127.0.0.1:{self.server_port}", threading.Lock()
        self.prices, self.subscriptions, self.invoices, self.items = {}, {}, {}, {}
        self.products = {"prod_1": {"object": "product", "id": "prod_1", "tax_code": "txcd_10103001"}}
        self.cards = {}  # the customer of each payment method, or None once it is detached
        self.answers = {}  # by idempotency key; Stripe may drop these after 24 hours
        self.conflicts = 0  # so many calls find that another with their key is still running
        self.before = {}  # by method, a function to run before its next call, which may raise a Refusal
        self.urls = []  # as they were asked for; only a proxy is asked for a whole one
        self._invoice_numbers = count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def call(self, verb, url, form, key):
        """Returns the status, the body, and whether that is the stored answer to an earlier call.

        Once the parameters have passed, the answer is stored under its idempotency key, even an error.
        """
        self.urls.append(url)
        parts = urlsplit(url).path.split("/")
        ids, parts[3:4] = parts[3:4], ["*"] * len(parts[3:4])
        method, kind = find(ROUTES, f"{verb} {'/'.join(parts)}")
        params = checked(form, getattr(stripe.params, f"{kind}Params"))
        if key and self.conflicts:
            self.conflicts -= 1
            raise Refusal("Another request with this key is in progress", 409, "idempotency_error")
        if key in self.answers:
            request, answer = self.answers[key]
            if request != (method, ids, form):
                raise Refusal("This key was first used with other parameters", 400, "idempotency_error")
            return *answer, True
        try:
            self.before.pop(method, lambda: None)()
            answer = 200, deepcopy(getattr(self, method)(*ids, **params))
        except Refusal as refusal:
            answer = refusal.answer
        if key:
            self.answers[key] = (method, ids, form), answer
        return *answer, False

    def fail(self, method, status=500):
        def refuse():
            raise Refusal("It failed", status, "api_error" if status == 500 else "invalid_request_error")

        self.before[method] = refuse

    def create_price(self, lookup_key=None, transfer_lookup_key=False, **params):
        for other in self.prices.values():
            if lookup_key and other["lookup_key"] == lookup_key:
                require(transfer_lookup_key, f"A price ({other['id']}) already uses that lookup key")
                other["lookup_key"] = None
        price = {"object": "price", "id": f"price_{len(self.prices) + 1}", "lookup_key": lookup_key}
        price |= {"metadata": {}, "product": "prod_1", "tax_behavior": "unspecified", **params}
        self.prices[price["id"]] = price
        return price

    def get_product(self, id):
        return find(self.products, id)

    def subscribe(self, id, customer, now):
        """Makes a subscription as Checkout does, which puts the card on it and not on the customer."""
        self.cards[f"pm_{id}"] = customer
        self.subscriptions[id] = {
            "object": "subscription",
            "id": id,
            "customer": customer,
            "created": now,
            "billing_cycle_anchor": now,
            "status": "active",
            "cancel_at_period_end": False,
            "metadata": {},
            "items": {"object": "list", "data": []},
            "collection_method": "charge_automatically",
            "default_payment_method": f"pm_{id}",
            "automatic_tax": {"enabled": False, "disabled_reason": None, "liability": None},
            "default_tax_rates": [],
            "invoice_settings": {"account_tax_ids": None, "issuer": {"type": "self"}},
            "payment_settings": {"payment_method_types": None, "save_default_payment_method": "off"},
            **dict.fromkeys(
                ["cancel_at", "trial_end", "pause_collection", "days_until_due", "default_source"]
            ),
        }

    def get_subscription(self, id):
        return find(self.subscriptions, id)

    def list_subscriptions(self, customer, status=None, expand=(), **paging):
        require(customer.startswith("cus_"), "No such customer")
        own = [deepcopy(each) for each in self.subscriptions.values() if each["customer"] == customer]
        for each in own:
            if "data.default_payment_method" in expand and (card := each["default_payment_method"]):
                each["default_payment_method"] = {"id": card, "customer": self.cards[card]}
        listed = [each for each in own if status == "all" or each["status"] != "canceled"]
        return page("/v1/subscriptions", listed, paging)

    def list_invoices(self, customer, **paging):
        return page("/v1/invoices", [i for i in self.invoices.values() if i["customer"] == customer], paging)

    def get_invoice(self, id):
        return find(self.invoices, id)

    def create_invoice(self, **params):
        """It takes no card, tax setting or collection method from any subscription."""
        require(params["customer"].startswith("cus_"), "No such customer")
        both = {"subscription", "pending_invoice_items_behavior"} <= params.keys()
        require(not both, "You may only specify one of subscription and pending_invoice_items_behavior")
        invoice = {"object": "invoice", "status": "draft", "metadata": {}, "auto_advance": False}
        invoice |= {"collection_method": "charge_automatically", "automatic_tax": {"enabled": False}}
        self._check_invoice(invoice | params, params)
        invoice |= {
            **params,
            "id": f"in_{next(self._invoice_numbers)}",
            "lines": {"object": "list", "data": []},
        }
        self.invoices[invoice["id"]] = invoice
        return invoice

    def update_invoice(self, id, **params):
        self._check_invoice(self._draft(id) | params, params)
        self.invoices[id] |= params
        return self.invoices[id]

    def _check_invoice(self, invoice, given):
        due = {"days_until_due", "due_date"}
        require(len(due & given.keys()) < 2, "You may only specify one of days_until_due and due_date")
        if invoice["collection_method"] == "send_invoice":
            require(due & invoice.keys(), "An invoice that is sent needs days_until_due or due_date")
        else:
            require(not due & given.keys(), "Only an invoice that is sent can have a due date")
        if card := given.get("default_payment_method"):
            require(self.cards.get(card) == invoice["customer"], "The customer has no such payment method")
        both = invoice["automatic_tax"]["enabled"] and invoice.get("default_tax_rates")
        require(not both, "Manual tax rates cannot be used with automatic tax")

    def _draft(self, id):
        require(find(self.invoices, id)["status"] == "draft", "The invoice is no longer a draft")
        return self.invoices[id]

    def finalize(self, id, **params):
        """A total that is too small to charge is marked as paid, and goes to the customer's balance."""
        total = sum(self.amounts(id))
        self._draft(id).update(params, status="open" if total >= MINIMUM_CHARGE else "paid")
        return self.invoices[id]

    def list_items(self, invoice, **paging):
        return page("/v1/invoiceitems", [i for i in self.items.values() if i["invoice"] == invoice], paging)

    def create_item(self, **params):
        item = {"object": "invoiceitem", "id": f"ii_{len(self.items) + 1}", "description": None}
        item |= {"metadata": {}, "period": {"start": 1, "end": 1}, **params}
        self.items[item["id"]] = self._checked_item(item)
        self.invoices[item["invoice"]]["lines"]["data"].append(item)
        return item

    def update_item(self, id, **params):
        self.items[id] |= self._checked_item(find(self.items, id) | params)
        return self.items[id]

    def _checked_item(self, item):
        invoice = self._draft(item["invoice"])
        for name in ("customer", "currency"):
            require(item[name].lower() == invoice[name].lower(), f"The invoice has another {name}")
        is_untaxable = item["amount"] < 0 or "tax_rates" in item or item.get("tax_behavior") == "unspecified"
        require(not (is_untaxable and invoice["automatic_tax"]["enabled"]), "Incompatible with automatic tax")
        return item

    def amounts(self, invoice_id):
        return [each["amount"] for each in self.items.values() if each["invoice"] == invoice_id]

    def billed(self):
        """The customer, the status and the amounts of each invoice."""
        return [(each["customer"], each["status"], self.amounts(id)) for id, each in self.invoices.items()]
