"""Metered streams under real servers, whose clients may leave at any moment."""

import http.client
import json
import shutil
import socket
import struct
from contextlib import ExitStack, suppress
from urllib.parse import urlencode
from uuid import uuid4

import pytest

from tests.project.settings import MIDDLEWARE
from tests.project.streams import CHUNK, CHUNKS, RESERVED
from tests.servers import Redis, until
from tests.sites import Site, rules_file

pytestmark = [pytest.mark.slow, pytest.mark.live]

AMOUNT = 5000
PROMPTLY = 3  # seconds
WHOLE = CHUNKS * len(CHUNK)
BARE = "uvicorn without the middleware"
# Django reads chunks of the other kind to their end before it sends any.
NATIVE_CHUNKS = {"gunicorn": "sync", "uvicorn": "async", BARE: "async"}

each_server = pytest.mark.parametrize("server", ["gunicorn", "uvicorn"])
each_view = pytest.mark.parametrize("view", ["stream/sync", "stream/async", "astream/async"])
each_kind_of_chunks = pytest.mark.parametrize("chunks", ["sync", "async"])
each_generator = pytest.mark.parametrize("view", ["generator/sync", "generator/async"])
each_payer = pytest.mark.parametrize("payer", ["request", "id"])


@pytest.fixture(scope="module")
def sites(migrated):
    """They share their data. The observer reads the books, so that the others get no further traffic."""
    with ExitStack() as stack:
        settings = {
            "CACHES": stack.enter_context(Redis()).caches(),
            "ROOT_URLCONF": "tests.project.streams",
            "RATELIMIT_PLANS": {"SUBJECT": "tests.project.hooks.named_in_header", "STORE_TIMEOUT": 10},
        }
        observer = Site(**settings)
        shutil.copy(migrated, observer.file)
        observer.apply(rules_file({"name": "tokens", "rate": f"{AMOUNT}/month"}))
        settings["database"] = {"NAME": str(observer.file)}
        started = {
            "observer": stack.enter_context(observer),
            "gunicorn": stack.enter_context(Site("--threads", 4, **settings)),
            "uvicorn": stack.enter_context(Site("uvicorn", **settings)),
            BARE: stack.enter_context(Site("uvicorn", MIDDLEWARE=MIDDLEWARE[:-1], **settings)),
        }
        for site in started.values():
            assert site.get("/stop-collecting/").status == 200
        yield started


class Customer:
    """A new one, who makes one request."""

    def __init__(self, site, observer):
        self.site, self.observer, self.id = site, observer, uuid4().hex
        self.subject = f"org:{self.id}"
        self.headers = {"X-Subject": self.subject}
        self.connection = http.client.HTTPConnection("127.0.0.1", site.port, timeout=30)

    def log_in(self):
        response = self.observer.get(f"/log-in/{self.id}/")
        cookies = [cookie.partition(";")[0] for cookie in response.headers.get_all("Set-Cookie")]
        self.subject, self.headers = response.body.decode(), {"Cookie": "; ".join(cookies)}

    def send(self, view, payer="request", **wanted):
        if payer == "id":
            wanted["subject"], self.headers = self.subject, {}
        self.connection.request("GET", f"/{view}/?{urlencode({'id': self.id, **wanted})}", None, self.headers)
        self.socket = self.connection.sock

    def get(self, view, **wanted):
        self.send(view, **wanted)
        return self.connection.getresponse()

    def wait_for_server(self):
        until((self.site.directory / f"{self.id}.waiting").exists)

    def let_server_go_on(self):
        (self.site.directory / f"{self.id}.go").touch()

    def hang_up(self):
        """It resets the connection, so the server's very next write fails."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()

    def books(self):
        response = self.observer.get(f"/books/{self.subject}/")
        assert response.status == 200, self.observer.log
        return json.loads(response.body)

    def assert_holds(self):
        assert self.books() == {"counted": RESERVED, "billed": 0}

    def assert_settles_for(self, amount):
        expected = {"counted": amount, "billed": amount}
        with suppress(AssertionError):  # the comparison below says more
            until(lambda: self.books() == expected, PROMPTLY)
        assert self.books() == expected


@pytest.fixture
def customer(sites, server):
    customer = Customer(sites[server], sites["observer"])
    yield customer
    customer.let_server_go_on()
    customer.connection.close()


@each_server
@each_view
@each_kind_of_chunks
@pytest.mark.parametrize("payer", ["request", "id", "session"])
def test_a_stream_that_ends_is_billed_for_its_chunks(customer, view, chunks, payer):
    if payer == "session":
        customer.log_in()
    response = customer.get(view, chunks=chunks, payer=payer)
    assert (response.status, response.read()) == (200, CHUNK * CHUNKS)
    customer.assert_settles_for(WHOLE)


@each_server
@each_view
@each_kind_of_chunks
def test_a_refusal_comes_before_any_header(customer, view, chunks):
    response = customer.get(view, chunks=chunks, amount=AMOUNT + 1)
    assert response.status == 429
    assert CHUNK not in response.read()
    customer.assert_settles_for(0)


@each_server
@each_view
@each_kind_of_chunks
def test_a_stream_that_fails_is_billed_for_the_chunks_before(customer, view, chunks):
    customer.send(view, chunks=chunks, fail=3)
    customer.assert_settles_for(3 * len(CHUNK))


@each_server
@each_view
@pytest.mark.parametrize("wait", [3, "relay 3"], ids=["direct", "relayed"])
def test_a_client_that_hangs_up_is_billed_for_the_chunks_handed_over(customer, server, view, wait):
    """Where another generator relays the stream, Django closes or cancels only that one."""
    assert customer.get(view, chunks=NATIVE_CHUNKS[server], wait=wait).read(3 * len(CHUNK)) == 3 * CHUNK
    customer.assert_holds()
    customer.hang_up()
    if server == "gunicorn":  # it learns of the hang-up only by failing to send one more chunk
        customer.let_server_go_on()
    customer.assert_settles_for((4 if server == "gunicorn" else 3) * len(CHUNK))


@each_server
@each_view
def test_chunks_that_django_reads_ahead_are_all_billed_after_a_hang_up(customer, server, view):
    customer.send(view, chunks="async" if server == "gunicorn" else "sync", wait=3)
    customer.wait_for_server()
    customer.assert_holds()
    customer.hang_up()
    customer.let_server_go_on()
    customer.assert_settles_for(WHOLE)


@each_server
@each_view
@each_kind_of_chunks
@each_payer
@pytest.mark.parametrize(
    ("ending", "status"), [({"fail": "view"}, 500), ({"drop": 1}, 204)], ids=["raises", "answers otherwise"]
)
def test_a_stream_that_its_view_does_not_return_is_free(customer, view, chunks, payer, ending, status):
    assert customer.get(view, chunks=chunks, payer=payer, **ending).status == status
    customer.assert_settles_for(0)


@pytest.mark.parametrize("server", ["gunicorn", "uvicorn", BARE])
@each_view
@each_payer
def test_a_stream_is_free_if_its_client_has_left_before_the_response(customer, server, view, payer):
    customer.send(view, chunks=NATIVE_CHUNKS[server], payer=payer, wait="view")
    customer.wait_for_server()
    customer.assert_holds()
    customer.hang_up()
    customer.site.get("/free/")  # by the time it has answered this, uvicorn has noticed the hang-up
    customer.let_server_go_on()
    # gunicorn sends the headers only with the first chunk, so it has asked for that one.
    customer.assert_settles_for(len(CHUNK) if server == "gunicorn" else 0)


@each_server
def test_a_stream_that_is_read_after_its_request_says_that_it_has_ended(customer):
    assert customer.get("keep", chunks="sync").read() == CHUNK
    customer.assert_settles_for(len(CHUNK))
    assert b"ends with its request" in customer.site.get("/kept/").body


@each_server
@each_generator
@each_kind_of_chunks
@each_payer
def test_a_block_in_a_generator_is_billed_what_it_settles_for(customer, view, chunks, payer):
    assert customer.get(view, chunks=chunks, payer=payer).read() == CHUNK * CHUNKS
    customer.assert_settles_for(WHOLE)


@pytest.mark.parametrize("server", ["gunicorn", "uvicorn", BARE])
@each_generator
@each_payer
@pytest.mark.parametrize("wait", [9, "relay 9"], ids=["direct", "relayed"])
def test_leaving_a_block_after_9_of_10_chunks_costs_all_of_it(customer, server, view, payer, wait):
    response = customer.get(view, chunks=NATIVE_CHUNKS[server], payer=payer, wait=wait)
    assert response.read(9 * len(CHUNK)) == 9 * CHUNK
    customer.assert_holds()
    customer.hang_up()
    if server == "gunicorn":
        customer.let_server_go_on()
    customer.assert_settles_for(RESERVED)


@pytest.mark.parametrize("server", ["uvicorn", BARE])
@each_payer
def test_leaving_a_block_before_the_response_has_begun_is_free(customer, payer):
    customer.send("block/async", payer=payer, wait="view")
    customer.wait_for_server()
    customer.assert_holds()
    customer.hang_up()
    customer.assert_settles_for(0)
