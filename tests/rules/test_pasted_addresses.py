"""What is pasted into an access rule matches what it names, or is refused with the cause."""

from datetime import UTC, datetime, timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.test import Client

from django_ratelimit_plans import Subject, block, grant, set_override, set_plan, set_subscription, unblock
from django_ratelimit_plans.models import AccessRule, BanRule
from tests.shortcuts import ADMIN, limit

pytestmark = pytest.mark.usefixtures("db", "clock")

ONE_CLIENT = [
    *(
        "203.0.113.7:443",
        "IP:203.0.113.7",
        "ip: 203.0.113.7",
        "[::ffff:203.0.113.7]:80",
        "::ffff:203.0.113.7",
    ),
    *("::FFFF:cb00:7107/128", "64:ff9b::203.0.113.7", "2001:0:4136:e378:8000:63bf:34ff:8ef8"),
]
NETWORKS = ["::ffff:203.0.113.0/120", "64:ff9b::cb00:7100/120", "203.0.113.0/255.255.255.0"]
HOSTS = [
    *("example.com:443", "API.example.co.uk:8080/v1/", "localhost:8000", "Host: example.com"),
    *("example.com:443, example.org:443", "*.example.com:443", '"example.com:443"', "bücher.de:443?x=1"),
]
REFUSED = {
    "wildcard": ["2001:db8:5:*", "203.0.113.*", "2001:*", "0:0:0:0:0:ffff:1.2.3.*"],
    "label": [
        "Client IP: 203.0.113.7",
        "X-Forwarded-For: 203.0.113.7",
        "for=203.0.113.7:80",
        'for="[2001:db8::1]"',
    ],
    "only part": ["203.0.113", "2001:db8:5", "2001:db8"],
    "range": ["203.0.113.1-203.0.113.9", "2001:db8::1 - 2001:db8::9"],
    "list": ["203.0.113.7,203.0.113.8", "2001:db8::1%eth0, 2001:db8::2"],
    "URL": ["http://203.0.113.7/", "https://[2001:db8::1]/"],
    "from 0 to 32": ["203.0.113.7/33", "203.0.113.7/"],
    "from 96 to 128": ["::ffff:203.0.113.0/24"],
    "leading zero": ["203.0.113.007"],
    "not an address": ["ip:garbage", "203.0.113.256", "2001:db8:::1"],
    "not ASCII": ["\uff12\uff10\uff13.0.113.7"],
    "invisible": ["\u200b203.0.113.7", "2001:db8::1\u200e"],
}


def status(address):
    return Client().get("/api/plain/", REMOTE_ADDR=address).status_code


@pytest.fixture(params=["code", "command", "subject", "network"])
def paste(request):
    """Blocks the text in one of four ways, and returns the error."""

    def paste(text):
        if request.param in ("subject", "network"):
            client = request.getfixturevalue("admin_client")
            page = client.post(f"{ADMIN}/accessrule/add/", {"action": "block", request.param: text})
            return (
                "" if page.status_code == 302 else str(page.context["adminform"].form.errors[request.param])
            )
        try:
            block(text) if request.param == "code" else call_command(
                "ratelimit", "block", text, stdout=StringIO()
            )
        except (ValueError, CommandError) as error:
            return str(error)
        return ""

    paste.takes_networks = request.param != "subject"
    paste.takes_ids = request.param != "network"
    return paste


def test_it_matches_what_it_names(paste):
    cases = dict.fromkeys(ONE_CLIENT + NETWORKS * paste.takes_networks, "203.0.113.7")
    cases |= dict.fromkeys(["[2001:db8::1]", "[2001:db8::1]:443", "2001:DB8::1%eth0"], "2001:db8::1")
    for text, address in cases.items():
        assert not paste(text)
        assert (status(address), status("203.0.114.7")) == (403, 200), text
        assert unblock(text) == 1
        assert status(address) == 200


def test_or_it_is_refused_with_the_cause(paste):
    for cause, texts in REFUSED.items():
        for text in texts:
            assert cause in paste(text), text
    assert not AccessRule.objects.exists()


def test_a_host_name_is_refused(paste):
    for text in HOSTS:
        assert (error := paste(text)), text
        assert "host name" in error or not paste.takes_ids, text
    assert not AccessRule.objects.exists()


def test_the_form_gives_only_the_true_error(admin_client):
    page = admin_client.post(f"{ADMIN}/accessrule/add/", {"action": "block", "subject": "example.com:443"})
    assert page.context["adminform"].form.errors.keys() == {"subject"}


def test_an_id_that_looks_like_a_host_is_blocked_once_known_or_as_a_subject():
    limit("5/month", of="pro")
    set_plan("acme.com:42", "pro")
    block("acme.com:42")
    block(Subject("acme.com:43"))
    assert {row.subject for row in AccessRule.objects.all()} == {"acme.com:42", "acme.com:43"}


@pytest.mark.parametrize(
    "text",
    ["feed:12:3", "2001:42", "org:Acme, Inc", "ip:unknown", "auth.User:42", "host:7", "acme.com:42-east"],
)
def test_an_id_is_not_taken_for_an_address(text):
    block(text)
    assert AccessRule.objects.get().subject == text


@pytest.mark.parametrize("text", ["org:7\u200b", "User:7", "user:7, user:8", "org:", "http://example.com/"])
def test_an_id_that_could_match_nobody_is_refused(text):
    with pytest.raises(ValueError, match=r"invisible|not an address"):
        block(text)


def test_a_shorter_block_leaves_a_longer_one(clock):
    for length in (timedelta(minutes=5), timedelta(days=30), timedelta(minutes=10)):
        block("192.0.2.1", expires_at=clock.now() + length)
    clock.advance(timedelta(days=29))
    assert status("192.0.2.1") == 403
    clock.advance(timedelta(days=1))
    assert status("192.0.2.1") == 200


def test_unblocking_a_network_lifts_what_is_inside_it():
    BanRule.objects.create(name="probing", on="404", rate="1/m", per="ip", duration="1h")
    for address in ["192.0.2.52", "192.0.2.64"] * 2:
        Client().get("/missing/", REMOTE_ADDR=address)
    for target in ("192.0.2.49", "192.0.2.56/30", "192.0.2.47", "2001:db8::1", "org:7"):
        block(target)
    assert status("192.0.2.52") != 200
    assert unblock("192.0.2.48/28") == 3
    passing = [last for last in (47, 49, 52, 57, 64) if status(f"192.0.2.{last}") == 200]
    assert passing == [49, 52, 57]


@pytest.mark.parametrize(
    "give",
    [
        lambda moment: block("org:7", expires_at=moment),
        lambda moment: set_override("org:7", "requests", "9/month", expires_at=moment),
        lambda moment: set_plan("org:7", "pro", expires_at=moment),
        lambda moment: set_subscription("org:7", "pro", ends_at=moment),
        lambda moment: grant("org:7", "requests", 1, expires_at=moment),
    ],
)
def test_times_are_from_1970_to_9000(give):
    limit("5/month", of="pro")
    latest = datetime(9000, 1, 1, tzinfo=UTC)
    for moment in (latest + timedelta(seconds=1), datetime(1969, 12, 31, tzinfo=UTC)):
        with pytest.raises(ValueError, match="1970-01-01 to 9000-01-01"):
            give(moment)
    give(latest)


def test_so_are_those_in_the_admin(admin_client):
    form = {"action": "block", "network": "192.0.2.1", "expires_at_1": "23:59"}
    page = admin_client.post(f"{ADMIN}/accessrule/add/", {**form, "expires_at_0": "9999-12-31"})
    assert "9000-01-01" in page.context["adminform"].form.errors["expires_at"][0]
    assert (
        admin_client.post(f"{ADMIN}/accessrule/add/", {**form, "expires_at_0": "8999-01-01"}).status_code
        == 302
    )


def test_a_stored_block_on_an_id_with_an_invisible_character_applies(client, configure):
    configure(SUBJECT=lambda request: Subject("org:a\u200cb"))
    AccessRule.objects.bulk_create([AccessRule(action="block", subject="org:a\u200cb")])
    assert client.get("/api/plain/").status_code == 403
