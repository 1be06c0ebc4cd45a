"""The manual's recipes for reservations, and reservations from several real workers."""

import json
import sys
from io import BytesIO
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from asgiref.testing import ApplicationCommunicator
from django.contrib.auth.models import AnonymousUser

from django_ratelimit_plans import (
    LimitExceeded,
    Subject,
    charge,
    grant,
    reserve,
    set_override,
    statements,
    usage,
)
from django_ratelimit_plans.rules import applying, rules_file
from tests.manual import sample
from tests.servers import ROOT, PostgreSQL, Server, until
from tests.sites import rules_file as limits_for_everyone

PAGE = "docs/billing.md"


def recipe(containing):
    exec(sample(PAGE, containing), names := {"__name__": "sample"})
    return SimpleNamespace(**names)


def apply(containing):
    applying.apply(rules_file.read(BytesIO(sample(PAGE, containing, "toml").encode())))


def item(who, name):
    return next(each for each in usage(who) if each.name == name)


def test_reserving_tokens(starter, rf, clock):
    apply("100k")

    def send(view):
        request = rf.post("/")
        request.user = AnonymousUser()
        return view(request)

    complete = recipe("def complete").complete
    assert send(complete).status_code == 200
    assert item("127.0.0.1", "tokens").used == 4
    charge("127.0.0.1", "tokens", 99_000)
    assert "Buy more" in json.loads(send(complete).content)["message"]


def test_metering_a_stream(starter, rf, clock):
    apply("100k")
    request = rf.post("/")
    request.user = AnonymousUser()
    assert recipe("def tell_story").tell_story(request).getvalue() == b"Once upon a time"
    assert item("127.0.0.1", "tokens").used == 4


def test_a_channels_consumer(starter, sam, clock):
    apply("100k")

    async def chat():
        socket = ApplicationCommunicator(
            recipe("class Chat").Chat.as_asgi(), {"type": "websocket", "user": sam}
        )
        await socket.send_input({"type": "websocket.receive", "text": json.dumps({"text": "hello"})})
        answer = json.loads((await socket.receive_output(30))["text"])
        socket.stop()
        return answer

    assert async_to_sync(chat)() == {"text": "HELLO"}
    assert item(sam, "tokens").used == 5
    charge(sam, "tokens", 99_000)
    assert async_to_sync(chat)()["retry_after"] > 0


def test_the_whole_example(starter, clock):
    apply("max_overage")
    acme = Subject("org:7", "team")
    grant("org:7", "tokens", 2000, reference="payment-1")
    charge(acme, "tokens", 60_000)
    with pytest.raises(LimitExceeded), reserve(acme, "tokens", 2001):
        pass
    with reserve(acme, "tokens", 2000) as reservation:
        reservation.settle(0)
    clock.advance(31 * 86400)
    [bill] = [each for each in statements() if each.name == "tokens"]
    row = f"| {bill.used:,} | {bill.included:,} | {bill.credits:,} | {bill.overage:,} |"
    assert row == "| 60,000 | 50,000 | 2,000 | 8,000 |"
    assert row in (ROOT / PAGE).read_text()


def test_capping_a_key(starter):
    limit = {"name": "per-key", "rate": "unlimited", "algorithm": "quota", "per": "api_key"}
    applying.apply(rules_file.read(BytesIO(limits_for_everyone(limit).encode())))
    set_override("key:abc", "per-key", "7/month")
    assert item("key:abc", "per-key").limit == 7


class CeleryWorker(Server):
    def __init__(self, site):
        super().__init__()
        self.env = {**site.env, "PYTHONPATH": f"{site.env['PYTHONPATH']}:{site.directory}"}

    def command(self):
        return [
            sys.executable,
            "-m",
            "celery",
            "-A",
            "tasks",
            "worker",
            "-c",
            2,
            "-l",
            "INFO",
            "--without-mingle",
        ]

    def ready(self):
        return "ready." in self.log


@pytest.mark.slow
def test_a_task_in_a_real_celery_worker(start_site, redis, running):
    rules = sample(PAGE, "100k", "toml").replace("100k", "4150")
    site = start_site(rules=rules, CACHES=redis.caches(), RATELIMIT_PLANS={"STORE_TIMEOUT": 10})
    app = "import celery, django\ndjango.setup()\n"
    app += f"app = celery.Celery(broker={redis.url!r}, backend={redis.url!r})\n"
    (site.directory / "tasks.py").write_text(app + sample(PAGE, "def summarise"))
    worker = running(CeleryWorker(site))
    send = "from tasks import *\nprint([*summarise.delay('org:1', 'x' * 500).get(60)][0])"
    assert [site.shell(send) for _ in range(3)] == ["summary", "summary", "error"]
    worker.stop()
    assert site.history() == 200


@pytest.mark.slow
@pytest.mark.parametrize("where", ["redis", "sqlite", "postgresql"])
def test_15_of_200_parallel_reservations_succeed(request, start_site, running, where):
    settings = {"RATELIMIT_PLANS": {"STORE_TIMEOUT": 10}}
    if where == "redis":
        settings["CACHES"] = request.getfixturevalue("redis").caches()
    elif where == "postgresql":
        settings["database"] = running(PostgreSQL()).settings
    rules = limits_for_everyone({"name": "tokens", "rate": "1050/month"})
    setup = (
        "from django_ratelimit_plans import *\ncharge('org:1', 'tokens', 20)\ngrant('org:1', 'tokens', 470)"
    )
    site = start_site("-w", 4, "--threads", 8, rules=rules, setup=setup, **settings)
    assert site.tally("/free/?reserve=100", 200, X_Subject="org:1") == {200: 15, 429: 185}
    totals = "from django_ratelimit_plans import *\nprint([sum(r[n] for r in history()) for n in (3, 4, 5)])"
    until(lambda: site.shell(totals) == "[1520, 0, 470]", 60)
