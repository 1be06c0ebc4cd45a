"""The few calls of Stripe's API that contrib/stripe.py makes, as its documentation describes them."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PAGE_SIZE = 2  # a list may have fewer than were asked for


def error(status, message, kind="invalid_request_error"):
    return status, {"error": {"type": kind, "message": message}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        with self.server.lock:
            self.answer(*self.server.get(url.path, dict(parse_qsl(url.query))))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        with self.server.lock:
            self.answer(*self.server.post_once(self.path, form, self.headers["Idempotency-Key"]))

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class StripeServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.lock = f"http://127.0.0.1:{self.server_port}", threading.Lock()
        self.subscriptions, self.invoices = {}, {}
        self.answers = {}  # by idempotency key; Stripe may drop these after 24 hours
        self.conflicts = 0  # so many calls find that another with their key is still running

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def get(self, path, query):
        if path == "/v1/invoices":
            own = [each for each in reversed(self.invoices.values()) if each["customer"] == query["customer"]]
            ids = [each["id"] for each in own]
            rest = own[ids.index(query["starting_after"]) + 1 :] if "starting_after" in query else own
            page = {"data": rest[:PAGE_SIZE], "has_more": len(rest) > PAGE_SIZE}
            return 200, {"object": "list", "url": path, **page}
        found = self.subscriptions.get(path.removeprefix("/v1/subscriptions/"))
        return (200, found) if found else error(404, "No such subscription")

    def post_once(self, path, form, key):
        if self.conflicts:
            self.conflicts -= 1
            return error(409, "Another request with this key is in progress", "idempotency_error")
        if key not in self.answers:
            self.answers[key] = (path, form), json.loads(json.dumps(self.post(path, form)))
        request, answer = self.answers[key]
        return answer if request == (path, form) else error(400, "Other parameters", "idempotency_error")

    def post(self, path, form):
        if path == "/v1/invoices":
            return self.create_invoice(form)
        invoice = self.invoices[form["invoice"] if path == "/v1/invoiceitems" else path.split("/")[3]]
        if invoice["status"] != "draft":
            return error(400, "The invoice is no longer a draft")
        if path == "/v1/invoiceitems":
            line = {"object": "line_item", "amount": int(form["amount"]), "description": form["description"]}
            invoice["lines"]["data"].append(line)
            return 200, {**line, "object": "invoiceitem", "id": f"ii_{len(self.answers)}"}
        invoice.update(status="open", auto_advance=form["auto_advance"].lower() == "true")
        return 200, invoice

    def create_invoice(self, form):
        if not form["customer"].startswith("cus_"):
            return error(400, "No such customer")
        metadata = {name[9:-1]: value for name, value in form.items() if name.startswith("metadata[")}
        invoice = {**form, "object": "invoice", "id": f"in_{len(self.invoices) + 1}", "status": "draft"}
        self.invoices[invoice["id"]] = invoice
        invoice.update(metadata=metadata, lines={"object": "list", "data": []})
        return 200, invoice

    def billed(self):
        """The customer, the status and the amounts of each invoice."""
        return [
            (each["customer"], each["status"], [line["amount"] for line in each["lines"]["data"]])
            for each in self.invoices.values()
        ]
