"""PostgreSQL as larger sites run it: behind PgBouncer, with a replica, or at a stricter isolation level."""

import threading
import time
from collections import Counter
from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import DatabaseError, connection, connections, transaction
from django.db.backends.signals import connection_created
from django.test import Client

import django_ratelimit_plans as api
from django_ratelimit_plans import stores
from django_ratelimit_plans.contrib.stripe import sync
from django_ratelimit_plans.db.queries import in_own_thread
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Assignment, ChargeReference, Limit, Plan, UsageAccount, UsageLine
from django_ratelimit_plans.stores.database.connections import close_all
from tests.admin.helpers import confirm, is_asking, submit, words
from tests.admin.test_every_page import site  # noqa: F401
from tests.servers import PausedReplica, PgBouncer, in_parallel, until
from tests.shortcuts import ADMIN, attempt, command, edit, endpoint, last_revision, limit, passed, plan

pytestmark = [
    pytest.mark.skipif(connection.vendor != "postgresql", reason="These are about PostgreSQL's own tools."),
    pytest.mark.usefixtures("db", "clock"),
]


def at_once(job, count):
    """Runs the job in that many threads, which connect first and then start together."""
    ready = threading.Barrier(count, timeout=30)

    def run(number):
        try:
            connection.ensure_connection()
            ready.wait()
            return job(number)
        finally:
            connections.close_all()

    return in_parallel(run, count, count)


def disconnect():
    writer.stop()
    close_all()
    connection.close()


@pytest.fixture
def reconnect(db):
    """Changes the database's settings, for every thread."""
    before = dict(connection.settings_dict)

    def change(**settings):
        disconnect()
        connection.settings_dict.update(settings)

    yield change
    change(**before)


@pytest.fixture
def pooler(running, reconnect):
    lines = ["default_pool_size = 4", "query_wait_timeout = 8"]
    reconnect(PORT=running(PgBouncer(connection.settings_dict["PORT"], *lines)).port)


def press_everything(client, pages, buttons):
    for page in [*pages, "assignment/add/", "limit/add/", "banrule/add/"]:
        assert words(client.get(f"{ADMIN}/{page}")), page
    for url, data, _ in buttons:
        response = client.post(f"{ADMIN}/{url}", data, follow=True)
        assert response.status_code == 200, url
        if not response.streaming and is_asking(response):
            assert confirm(client, response).status_code == 200, url


@pytest.mark.parametrize(
    ("store_is", "policy", "status"), [("connected", "local", 200), ("connecting", "deny", 503)]
)
def test_views_that_fill_the_pool_wait_for_the_store_only_so_long(
    database, pooler, reconnect, configure, monkeypatch, caplog, store_is, policy, status
):
    def query(connection, **arguments):  # as Django does to set the time zone
        if connection is not connections["default"]:
            connection.cursor().execute("SELECT 1")

    def authenticate(view, request):
        connection.cursor().execute("SELECT 1")
        if next(arrivals) < 4:
            pool_is_full.wait()

    limit("100/m")
    limit("100/month", "monthly")
    configure(STORE_TIMEOUT=1, ON_STORE_FAILURE=policy)
    reconnect(ATOMIC_REQUESTS=True)
    assert passed(Client(), "/api/drf/", 1) == 1
    assert not stores.failure()
    if store_is == "connecting":
        close_all()
        connection_created.connect(query)
    arrivals, pool_is_full = iter(range(100)), threading.Barrier(4, timeout=30)
    monkeypatch.setattr("rest_framework.views.APIView.perform_authentication", authenticate)
    began = time.monotonic()
    answers = Counter(at_once(lambda _: Client().get("/api/drf/").status_code, 8))
    waited = time.monotonic() - began
    connection_created.disconnect(query)
    assert waited < 6  # the pooler would give up after 8 seconds
    assert answers[status] >= 4
    assert set(answers) <= {200, status}
    assert "no answer within 1 s" in caplog.text


def test_the_admin_needs_no_cursor_on_the_server(site, pooler, admin_client):  # noqa: F811
    with pytest.raises(DatabaseError, match=r"_django_curs.* does not exist"):
        list(User.objects.iterator())
    api.block("203.0.113.7")
    assert "203.0.113.7" in admin_client.get(f"{ADMIN}/customer/?q=203.0.113.0/24", follow=True).text
    press_everything(admin_client, *site)


class ToReplica:
    def db_for_read(self, model, **hints):
        return "replica"

    def db_for_write(self, model, **hints):
        return "default"

    def allow_relation(self, *rows, **hints):
        return True


@pytest.fixture
def replica(admin_client, running, settings):
    """It knows only the administrator and their session. Returns the SQL that it is sent."""
    server, statements = running(PausedReplica(connection.settings_dict["PORT"])), []
    connections.settings["replica"] = {**connection.settings_dict, "PORT": server.port}
    settings.DATABASE_ROUTERS = [ToReplica()]

    def note(execute, sql, *details):
        statements.append(sql)
        return execute(sql, *details)

    with connections["replica"].execute_wrapper(note):
        yield statements
    settings.DATABASE_ROUTERS = []
    connections["replica"].close()
    del connections["replica"], connections.settings["replica"]


def test_functions_and_commands_see_what_the_replica_lacks(replica):
    user = User.objects.create_user("new", password="right")
    assert not User.objects.filter(username="new").exists()
    replica.clear()
    row = limit("10/month", "tokens", of="pro")
    api.set_plan(f"user:{user.pk}", "pro")
    assert api.grant(f"user:{user.pk}", "tokens", 5)
    edit(row, rate="20/month")
    command("undo", last_revision())
    assert [(each.limit, each.credits) for each in api.usage(user)] == [(10, 5)]
    assert Assignment.objects.get().plan.slug == "pro"
    with pytest.raises(ValueError, match="There is no user"):
        api.grant(f"user:{user.pk + 1}", "tokens", 5)
    with pytest.raises(ValidationError, match="already exists"):
        Plan(slug="pro").save()
    with pytest.raises(ValidationError, match="not a valid choice"):
        Limit(name="lost", rate="1/m", endpoint=endpoint(), plan_id=10**6).clean_fields()
    assert replica == []


def test_the_admin_sees_what_the_replica_lacks(replica, request, settings, admin_client):
    routers, settings.DATABASE_ROUTERS = settings.DATABASE_ROUTERS, []  # the customer has to log in
    pages, buttons = request.getfixturevalue("site")
    settings.DATABASE_ROUTERS = routers
    newcomer = User.objects.create_user("newcomer")
    assert f"user_3A{newcomer.pk}" in admin_client.get(f"{ADMIN}/customer/?q=newcom", follow=True).text
    submit(admin_client, "assignment/add/", subject=f"user:{newcomer.pk}", plan=plan("pro").pk)
    assert api.subscription(newcomer).plan == "pro"
    press_everything(admin_client, pages, buttons)
    assert [sql for sql in replica if "django_ratelimit_plans_" in sql or "django_admin_log" in sql] == []


@pytest.fixture(params=["repeatable read", "serializable"])
def strict(request, reconnect):
    """The level is the server's default, of which Django's settings say nothing."""
    level = request.param.replace(" ", r"\ ")
    reconnect(OPTIONS={"options": f"-c default_transaction_isolation={level}"})
    limit("100/month", "tokens", of="free")
    limit("10/month", "tokens", of="pro", mode="soft")
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SHOW transaction_isolation")
        assert cursor.fetchone() == (request.param,)


def test_a_webhook_may_arrive_many_times_at_once(strict):
    items = {"data": [{"price": {"lookup_key": "pro"}, "quantity": 1}]}
    found = {"id": "sub_1", "status": "active", "billing_cycle_anchor": 1_700_000_000, "items": items}
    assert at_once(lambda _: sync("org:1", found), 24) == [True] * 24
    assert api.subscription("org:1").plan == "pro"


def test_every_function_that_writes_may_run_many_times_at_once(strict, redis, sam, clock, caplog):
    def reserve(number):
        with api.reserve("org:1", "tokens", 1):
            pass

    jobs = [
        lambda n: api.set_plan("org:1", ["free", "pro"][n % 2]),
        lambda n: api.set_subscription("org:1", "pro", quantity=n + 1),
        lambda n: api.set_override("org:1", "tokens", f"{n + 1}/month"),
        lambda n: api.set_override("org:1", "tokens", None),
        lambda n: api.set_overage_cap("org:1", "tokens", n),
        lambda n: api.set_overage_cap("org:1", "tokens", None),
        lambda n: api.grant("org:1", "tokens", 5, reference="order"),
        lambda n: api.revoke("org:1", "tokens", "order"),
        lambda n: api.charge("org:1", "tokens", 3, reference=f"job {n % 2}"),
        lambda n: api.charge("org:1", "tokens", 2),
        reserve,
        lambda n: api.reset("org:1"),
        lambda n: api.block("org:1", reason=str(n)),
        lambda n: api.unblock("org:1"),
        lambda n: attempt(),
        lambda n: api.unlock(username="sam"),
        lambda n: api.forget("org:1"),
    ]
    for job in jobs:
        at_once(job, 6)
    writer.stop()
    clock.advance(timedelta(days=40))
    at_once(lambda n: [each.mark_invoiced("in_1") for each in api.statements()], 6)
    assert [(each.used, each.invoice) for each in api.statements()] == [(2 * 3 + 6 * 2 + 6, "in_1")]
    clock.advance(timedelta(days=500))
    at_once(lambda n: command("prune"), 6)
    assert not ChargeReference.objects.exists()
    assert "could not serialize" not in caplog.text


def test_the_writer_adds_to_a_row_that_changes_while_it_waits(strict, caplog):
    def is_waiting():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted")
            return cursor.fetchone()

    for _ in range(2):  # the first is written at once
        api.charge("org:1", "tokens", 1)
    with transaction.atomic():
        UsageAccount.objects.update(subject="org:1")
        (writing := threading.Thread(target=in_own_thread, args=[writer.stop])).start()
        until(is_waiting)
    writing.join()
    assert UsageLine.objects.get().used == 2
    assert "could not serialize" not in caplog.text
