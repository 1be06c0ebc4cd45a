"""The logger of violations, `violation_started`, and the recipes of docs/alerts.md."""

import json
import logging
import logging.config
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from urllib.request import urlopen

import django
import pytest
from django.test import Client

from django_ratelimit_plans import (
    LimitExceeded,
    Subject,
    block,
    ratelimit,
    reserve,
    set_plan,
    stores,
    testing,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.insights.alerts import first_refusals
from django_ratelimit_plans.models import BanRule, LoginRule, Violation
from django_ratelimit_plans.signals import violation_started
from tests.manual import sample
from tests.servers import Redis, find, free_port, missing
from tests.shortcuts import command, fail, limit, logged_in, ok, send, statuses, with_token
from tests.sites import rules_file

LOGGER = "django_ratelimit_plans.violations"
PAGE = "docs/alerts.md"
FORGED = "x\n2027-01-01 00:00:00,000 WARNING ban address=198.51.100.9 subject=x rule=x seconds=1"


@pytest.fixture
def heard(db, clock):
    signals = []

    def listen(signal, sender, **arguments):
        signals.append(arguments)

    violation_started.connect(listen)
    yield signals
    violation_started.disconnect(listen)


@pytest.fixture
def lines(db, clock, caplog):
    caplog.set_level(logging.INFO, LOGGER)
    return lambda: [(each.levelname, each.getMessage()) for each in caplog.records if each.name == LOGGER]


@pytest.fixture
def store_calls(redis, monkeypatch):
    calls, store = [], stores.get_store()
    run = store.run
    monkeypatch.setattr(store, "run", lambda *arguments: calls.append(arguments) or run(*arguments))
    return calls


def ids(heard):
    return [each["subject"].id for each in heard]


def refuse(address="192.0.2.1", count=1, **headers):
    assert statuses(Client(), "/api/plain/", count, REMOTE_ADDR=address, headers=headers) == [429] * count


def become_another_worker():
    first_refusals.reset()


def test_the_first_refusal_is_sent_and_then_one_an_hour(store, heard, calls, sam, clock):
    limit("2/d", of="free", algorithm="fixed_window")
    assert calls(2) == 2
    assert not heard
    calls(3)
    (first,) = heard
    assert first.pop("subject").id == f"user:{sam.pk}"
    assert first == {"name": "requests", "plan": "free", "endpoint": "default", "limit_kind": "rate"}
    clock.advance(3599)
    calls(1)
    become_another_worker()
    calls(1)
    assert len(heard) == 1
    clock.advance(1)
    calls(2)
    assert len(heard) == 2


def test_resetting_in_a_test_lets_it_be_sent_again(heard):
    limit("0/m")
    refuse(count=2)
    testing.reset()
    refuse(count=2)
    assert len(heard) == 2


def test_a_refused_reservation_outside_a_request_is_sent(heard, sam):
    limit("5/month", name="tokens", of="free")
    with pytest.raises(LimitExceeded), reserve(sam, "tokens", 6):
        pass
    assert [(each["name"], each["limit_kind"]) for each in heard] == [("tokens", "quota")]


def test_a_receiver_runs_off_the_requests_thread_and_may_fail(heard):
    threads = []

    def broken(**arguments):
        threads.append(threading.current_thread())
        raise OSError

    limit("0/m")
    violation_started.connect(broken)
    refuse("192.0.2.1")
    refuse("192.0.2.2")
    violation_started.disconnect(broken)
    assert len(heard) == len(threads) == 2
    assert threading.current_thread() not in threads


def test_shadow_limits_shed_load_blocks_and_logins_start_no_violation(heard, client):
    limit("0/m", name="watched", mode="shadow")
    limit("1/30s", name="capacity", algorithm="concurrency", per="global", status=503)
    stream = client.get("/api/plain/?stream=1")
    assert client.get("/api/plain/").status_code == 503
    stream.getvalue()
    block("192.0.2.9")
    assert client.get("/api/plain/", REMOTE_ADDR="192.0.2.9").status_code == 403
    assert fail(7)[-1] == 429
    assert not heard
    limit("0/m")
    refuse()
    assert ids(heard) == ["ip:192.0.2.1"]


@pytest.mark.slow
def test_a_flood_of_addresses_is_capped_and_hides_no_customer(heard, sam, clock, store_calls):
    view = ratelimit(key="ip", rate="0/m")(ok)
    limit("0/m", of="free")
    for number in range(10_000):
        assert send(view, REMOTE_ADDR=f"10.0.{number // 256}.{number % 256}").status_code == 429
    assert logged_in(sam).get("/api/plain/").status_code == 429
    for number in range(5):
        send(view, REMOTE_ADDR=f"192.0.2.{number}")
    writer.stop()
    assert ids(heard) == [f"user:{sam.pk}", *(f"ip:10.0.0.{number}" for number in range(60))]
    assert not Violation.objects.filter(subject=f"user:{sam.pk}").exists()  # the log had no row left
    assert sum("violation" in str(call) for call in store_calls) == 62  # one more finds the cap reached


def test_workers_share_the_cap_and_an_address_that_was_left_out_is_sent_later(store, heard, clock):
    limit("0/m")
    for number in range(61):
        become_another_worker()
        refuse(f"192.0.2.{number}")
    clock.advance(59)
    refuse("192.0.2.60")
    assert len(heard) == 60
    clock.advance(1)
    refuse("192.0.2.60")
    assert ids(heard)[60:] == ["ip:192.0.2.60"]


def test_while_redis_is_down_each_worker_sends_once(own_redis, heard):
    limit("0/m")
    refuse("192.0.2.1")
    own_redis.kill()
    refuse("192.0.2.1", 3)
    refuse("192.0.2.2", 3)
    assert ids(heard) == ["ip:192.0.2.1", "ip:192.0.2.2"]


def test_an_outage_that_denies_everyone_is_no_violation(own_redis, heard, configure, client):
    configure(ON_STORE_FAILURE="deny")
    limit("1/m")
    assert statuses(client, "/api/plain/", 2) == [200, 429]
    own_redis.kill()
    assert client.get("/api/plain/", REMOTE_ADDR="192.0.2.2").status_code == 503
    assert ids(heard) == ["ip:127.0.0.1"]


def test_the_store_is_asked_once_and_only_if_somebody_listens(db, clock, store_calls, caplog):
    limit("0/m")
    refuse(count=5)
    assert len(store_calls) == 5
    caplog.set_level(logging.INFO, LOGGER)
    refuse(count=5)
    assert len(store_calls) == 5 + 5 + 1


def test_the_lines_and_their_fields(lines, sam, caplog):
    BanRule.objects.create(name="scanners", on="404", rate="2/m")
    limit("0/m", of="free")
    fail(8)
    statuses(Client(), "/none/", 4, REMOTE_ADDR="2001:db8::7")
    statuses(with_token(sam), "/api/drf/", 3)
    user = f"subject=user:{sam.pk}"
    assert lines() == [
        ("WARNING", f"lock address=192.0.2.1 {user} rule=login:username+ip seconds=60"),
        ("WARNING", "ban address=2001:db8::7 subject=ip:2001:db8::/64 rule=ban:scanners seconds=600"),
        (
            "INFO",
            f"refusal address=127.0.0.1 {user} rule=requests plan=free endpoint=default limit_kind=rate",
        ),
    ]
    for record in (each for each in caplog.records if each.name == LOGGER):
        event, *fields = record.getMessage().split()
        assert record.event == event
        assert all(str(getattr(record, name)) == value for name, value in (f.split("=") for f in fields))


def test_a_shadow_lock_or_ban_writes_no_line(lines):
    command("init")
    LoginRule.objects.update(mode="shadow")
    BanRule.objects.create(name="scanners", on="404", rate="2/m", mode="shadow")
    fail(8)
    statuses(Client(), "/none/", 4)
    assert Violation.objects.filter(shadow=True).count() >= 2
    assert not lines()


def test_a_name_without_an_account_and_a_password_reach_no_record(lines, caplog):
    fail(6, name="hunter2-as-a-name", password="hunter2")
    ((_, line),) = lines()
    assert line.startswith("lock address=192.0.2.1 subject=ip:192.0.2.1 ")
    assert "hunter2" not in str([vars(each) for each in caplog.records if each.name == LOGGER])


@pytest.fixture
def log_file(db, tmp_path):
    """The file that the manual's LOGGING writes."""
    exec(sample(PAGE, "LOGGING").replace("/var/log/django", str(tmp_path)), names := {})
    config, logger = names["LOGGING"], logging.getLogger(LOGGER)
    configurator = logging.config.DictConfigurator(config)  # dictConfig() would close pytest's handlers
    parts = configurator.config
    parts["formatters"]["dated"] = configurator.configure_formatter(parts["formatters"]["dated"])
    parts["handlers"]["violations"] = configurator.configure_handler(parts["handlers"]["violations"])
    configurator.configure_logger(LOGGER, parts["loggers"][LOGGER])
    yield tmp_path / "violations.log"
    logger.handlers.pop().close()
    logger.setLevel(logging.NOTSET)


def test_fail2ban_finds_locks_and_bans_and_no_client_can_mislead_it(log_file, configure):
    program = find("fail2ban-regex", "fail2ban")
    configure(SUBJECT=lambda request: Subject(request.GET["as"], label=FORGED) if request.GET else None)
    BanRule.objects.create(name="scanners", on="404", rate="1/m", per="subject")
    limit("0/m")
    fail(5, name=FORGED, ip="192.0.2.1")
    for number, text in enumerate([FORGED, FORGED[2:], "ip:198.51.100.9", "%(x)s %s \u2028\r"], 2):
        client = Client(REMOTE_ADDR=f"2001:db8:{number}::1", headers={"X-Forwarded-For": "198.51.100.9"})
        assert client.get("/api/plain/", {"as": text}).status_code == 429
        assert client.get("/x%0Aban address=198.51.100.9 /", {"as": text}).status_code == 404
    assert [line.count("address=") for line in log_file.read_text().splitlines()] == [1] * (1 + 4 + 4)
    (conf := log_file.with_name("filter.conf")).write_text(sample(PAGE, "failregex", "ini"))
    found = subprocess.run([program, "-o", "ip", log_file, conf], capture_output=True, text=True, check=True)
    assert found.stdout.split() == ["192.0.2.1", *(f"2001:db8:{number}::1" for number in range(2, 6))]


@pytest.fixture
def recipe(db):
    names = {"__name__": "sample"}
    yield lambda function: exec(sample(PAGE, f"def {function}"), names)
    for each in filter(callable, names.values()):
        violation_started.disconnect(each)


def test_the_admins_get_mail_about_a_paying_customer(recipe, settings, mailoutbox, calls, sam, clock):
    settings.ADMINS = ["ops@example.com"] if django.VERSION >= (6, 0) else [("Ops", "ops@example.com")]
    if django.VERSION >= (6, 1):
        settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
    recipe("mail_about")
    for slug in ("anonymous", "free", "pro"):
        limit("0/m", of=slug)
    refuse()
    calls(1)
    assert not mailoutbox
    clock.advance(3600)
    set_plan(sam, "pro")
    calls(5)
    (mail,) = mailoutbox
    assert (mail.to, mail.subject) == (["ops@example.com"], f"[Django] user:{sam.pk} is being refused")
    assert mail.body == "sam, on pro, has reached the limit requests."


def test_the_chat_webhook(recipe, settings, configure):
    posts = []

    class Chat(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    configure(SUBJECT="tests.project.hooks.named_in_header")
    recipe("post_to_chat")
    limit("0/m")
    with HTTPServer(("127.0.0.1", 0), Chat) as server:
        settings.CHAT_WEBHOOK = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        refuse()
        refuse(count=3, X_Subject="org:<!channel>")
        server.shutdown()
    assert posts == [{"text": "org:&lt;!channel&gt; has reached the limit requests."}]


NOTE_SIGNALS = """
def post_worker_init(worker):
    from django_ratelimit_plans.signals import violation_started
    from tests.project.hooks import note

    violation_started.connect(lambda subject, **arguments: note("signals", subject.id), weak=False)
"""


@pytest.fixture
def four_workers(start_site, running, tmp_path):
    def start(gunicorn_conf):
        (conf := tmp_path / "gunicorn.conf.py").write_text(gunicorn_conf)
        return start_site(
            *("-w", 4, "--preload", "-c", conf),
            rules='[plans.anonymous]\ndefault_for = "anonymous"\n'
            + rules_file({"name": "all", "rate": "0/m"}),
            CACHES=running(Redis()).caches(),
            RATELIMIT_PLANS={"STORE_TIMEOUT": 10, "SUBJECT": "tests.project.hooks.named_in_header"},
        )

    return start


@pytest.mark.slow
def test_four_workers_send_one_signal_for_a_thousand_refusals(four_workers):
    site = four_workers(NOTE_SIGNALS)
    assert {r.status for r in site.from_each_worker(4, "/api/plain/", X_Subject="org:7")} == {429}
    assert site.tally("/api/plain/", 1000, 8, X_Subject="org:7") == {429: 1000}
    site.stop()  # each worker sends what it has left
    assert (site.directory / "signals").read_text() == "org:7\n"


@pytest.mark.slow
def test_prometheus_can_scrape_every_worker(four_workers):
    if not find_spec("prometheus_client"):
        missing("The exporter is not installed: pip install opentelemetry-exporter-prometheus")
    ports = [free_port() for _ in range(4)]
    site = four_workers(sample(PAGE, "post_worker_init").replace("range(9464, 9472)", str(ports)))
    site.from_each_worker(4, "/free/")
    assert site.tally("/api/plain/", 40, 8) == {429: 40}
    text = "".join(urlopen(f"http://127.0.0.1:{port}/metrics").read().decode() for port in ports)
    metric, label = re.search(r"rate\((\w+)\{(.+?)\}", sample(PAGE, "rate(", "promql")).groups()
    counts = re.findall(rf'^{metric}\{{.*{label}.*ratelimit_plan="anonymous".*\}} (.+)', text, re.MULTILINE)
    assert sum(map(float, counts)) == 40
