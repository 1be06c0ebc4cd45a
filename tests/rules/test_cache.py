from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from asgiref.sync import async_to_sync
from django.db import OperationalError, connection, connections, transaction

from django_ratelimit_plans import (
    Subject,
    set_plan,
)
from django_ratelimit_plans.identity.caller import NamedCaller
from django_ratelimit_plans.identity.users import as_subject
from django_ratelimit_plans.models import Assignment, Limit
from django_ratelimit_plans.quotas.customer_limits import CustomerLimits
from django_ratelimit_plans.rules.cache import RuleCache, rule_cache
from tests.shortcuts import edit, limit, passed, plan

pytestmark = pytest.mark.usefixtures("db", "clock")


@pytest.mark.slow
def test_among_100_000_assignments_changing_one_reloads_no_other(
    redis, sam, admin_user, django_assert_num_queries
):
    pro = limit("9/m", of="pro").plan
    Assignment.objects.bulk_create(Assignment(subject=f"org:{n}", plan=pro) for n in range(100_000))
    for user in (sam, admin_user):
        set_plan(user, "pro")
        CustomerLimits(NamedCaller(as_subject(user)))
    set_plan(sam, None)
    with django_assert_num_queries(0):
        assert limit_of(as_subject(admin_user).id) == 9
    with django_assert_num_queries(1):
        assert not any(rule.is_stored for rule in CustomerLimits(NamedCaller(as_subject(sam))).rules)


def test_another_worker_follows_an_edit_within_a_second_and_reloads_only_that_subject(
    redis, clock, django_assert_num_queries
):
    row, other = limit("1/m"), RuleCache()
    plan("pro")
    for subject in ("org:1", "org:2"):
        other.subject_policy(other.rulebook(), subject)
    set_plan("org:1", "pro")
    clock.advance(0.9)
    with django_assert_num_queries(1):
        book = other.rulebook()
        assert [len(other.subject_policy(book, subject).plans) for subject in ("org:1", "org:2")] == [1, 0]
    edit(row, rate="2/m")
    clock.advance(0.9)
    assert other.rulebook().stored.by_name["requests"][0].spec.amount == 2


def test_an_edit_made_during_an_outage_arrives_when_it_ends(own_redis, clock):
    row, other = limit("1/m"), RuleCache()
    other.rulebook()
    own_redis.kill()
    edit(row, rate="2/m")
    own_redis.start()
    clock.advance(5)
    assert other.rulebook().stored.by_name["requests"][0].spec.amount == 2


def test_a_change_that_sends_no_signal_applies_within_a_minute(store, client, clock):
    limit("1/d")
    assert passed(client, "/api/plain/", 3) == 1
    Limit.objects.update(rate="3/d")
    clock.advance(59)
    assert passed(client, "/api/plain/", 3) == 2


def test_a_clock_that_is_set_back_does_not_keep_old_rules_for_longer(redis, clock):
    limit("1/d")
    other = RuleCache()
    other.rulebook()
    Limit.objects.update(rate="3/d")
    clock.advance(-3600)
    other.rulebook()
    clock.advance(59)
    assert other.rulebook().stored.by_name["requests"][0].spec.amount == 3


def test_a_row_spoiled_by_raw_sql_keeps_its_last_meaning(store, client, clock, caplog):
    limit("2/d")
    client.get("/api/plain/")
    Limit.objects.update(rate="banana")
    clock.advance(59)
    assert passed(client, "/api/plain/", 3) == 1
    assert "banana" in caplog.text


def limit_of(subject):
    """As a request finds it. usage() would read the ledger too."""
    return CustomerLimits(NamedCaller(Subject(subject))).rules[0].spec.amount


def in_another_thread(job):
    def run():
        try:
            return job()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


@contextmanager
def rolled_back():
    with suppress(KeyError), transaction.atomic():
        yield
        raise KeyError


@contextmanager
def failing_queries():
    def fail(*arguments):
        raise OperationalError("The database is down.")

    with connection.execute_wrapper(fail):
        yield


def during_the_next_query(job):
    """Runs the job in another thread while this thread's next query is under way, and collects its result."""
    results = []

    def wrapper(execute, *arguments):
        if not results:
            results.append(in_another_thread(job))
        return execute(*arguments)

    return connection.execute_wrapper(wrapper), results


def test_a_transaction_sees_its_own_change_and_nobody_else_does_until_it_commits(tiers, store):
    assert limit_of("org:1") == 3
    with transaction.atomic():
        set_plan("org:1", "pro")
        assert limit_of("org:1") == 5
        assert in_another_thread(lambda: limit_of("org:1")) == 3
    assert in_another_thread(lambda: limit_of("org:1")) == 5


def test_a_change_that_is_rolled_back_is_forgotten(tiers, store):
    with rolled_back():
        set_plan("org:1", "pro")
        edit(Limit.objects.get(plan__slug="pro"), rate="7/m")
        assert limit_of("org:1") == 7
    assert limit_of("org:1") == 3


def test_rolling_back_to_a_savepoint_keeps_the_earlier_change(tiers, store):
    with transaction.atomic():
        set_plan("org:1", "pro")
        with rolled_back():
            set_plan("org:1", "anonymous")
            assert limit_of("org:1") == 1
        assert limit_of("org:1") == 5


def test_a_new_subject_takes_one_query_in_the_callers_thread(
    tiers, redis, client, configure, django_assert_num_queries
):
    configure(SUBJECT="tests.project.hooks.named_in_header")
    set_plan("org:2", "pro")
    client.get("/api/plain/", headers={"X-Subject": "org:1"})
    with django_assert_num_queries(1):
        response = client.get("/api/plain/", headers={"X-Subject": "org:2"})
    assert response["RateLimit-Policy"] == "5;w=60"


def test_while_one_thread_reloads_the_rules_the_others_use_the_last_good_ones(redis):
    row = limit("1/m")
    limit_of("org:1")
    edit(row, rate="2/m")
    watching, meanwhile = during_the_next_query(lambda: limit_of("org:1"))
    with watching:
        assert limit_of("org:1") == 2
    assert meanwhile == [1]


@pytest.mark.parametrize("seen_before", [False, True])
def test_nobody_gets_another_plan_while_theirs_is_being_read(tiers, redis, seen_before):
    limit_of("org:1" if seen_before else "org:2")
    set_plan("org:1", "pro")
    watching, meanwhile = during_the_next_query(lambda: limit_of("org:1"))
    with watching:
        limit_of("org:1")
    assert meanwhile == [5]


@pytest.mark.parametrize("keeps_callbacks", [False, True])
def test_a_plan_that_cannot_be_read_is_the_last_one_known(tiers, redis, clock, keeps_callbacks):
    """A commit's callback may outlive its transaction, until the garbage collector comes to it."""
    with transaction.atomic():
        set_plan("org:1", "pro")
        _kept = list(connection.run_on_commit) if keeps_callbacks else None
    limit_of("org:1")
    clock.advance(60)
    with failing_queries():
        assert limit_of("org:1") == 5


def test_a_new_subject_that_cannot_be_read_gets_the_default_once_and_that_is_logged(tiers, redis, caplog):
    set_plan("org:1", "pro")
    limit_of("org:2")
    with failing_queries():
        assert limit_of("org:1") == 3
    assert "Cannot read the rate limit tables" in caplog.text
    assert limit_of("org:1") == 5


def test_what_a_transaction_read_and_rolled_back_is_gone_within_a_second(tiers, redis, clock):
    set_plan("org:1", "free")
    with rolled_back():
        Assignment.objects.update(plan=plan("pro"))
        limit_of("org:1")
    clock.advance(0.9)
    assert limit_of("org:1") == 3


@contextmanager
def snapshot():
    with transaction.atomic():
        connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        Assignment.objects.exists()
        yield


@pytest.mark.skipif(connection.vendor != "postgresql", reason="It needs PostgreSQL's snapshots.")
def test_a_transactions_old_snapshot_is_not_kept(tiers, redis, clock):
    with snapshot():
        assert limit_of("org:1") == 3
        in_another_thread(lambda: set_plan("org:1", "pro"))
        for _ in range(3):
            clock.advance(0.9)
            limit_of("org:1")
    clock.advance(0.9)
    assert limit_of("org:1") == 5


@pytest.mark.skipif(connection.vendor != "postgresql", reason="It needs PostgreSQL's snapshots.")
def test_an_old_snapshot_confirms_nothing(tiers, redis, clock):
    def upgrade_and_ask():
        set_plan("org:1", "pro")
        with transaction.atomic():
            assert limit_of("org:1") == 5

    with snapshot():
        in_another_thread(upgrade_and_ask)
        clock.advance(0.9)
        limit_of("org:1")
    clock.advance(0.9)
    assert limit_of("org:1") == 5


def test_what_two_transactions_have_read_is_kept(tiers, redis, clock, django_assert_num_queries):
    for _ in range(2):
        with transaction.atomic():
            limit_of("org:1")
        clock.advance(0.9)
    with django_assert_num_queries(0):
        limit_of("org:1")


def stored_amount():
    return rule_cache.rulebook().stored.by_name["requests"][0].spec.amount


def test_a_committed_edit_gives_way_to_the_next_while_an_outages_error_is_kept(own_redis, caplog):
    row = limit("1/m")
    assert stored_amount() == 1
    own_redis.kill()
    with transaction.atomic():
        edit(row, rate="2/m")
        assert stored_amount() == 2
    assert "ON_STORE_FAILURE applies" in caplog.text  # that record keeps the error's traceback
    in_another_thread(lambda: edit(row, rate="3/m"))
    with transaction.atomic():
        assert stored_amount() == 3


def test_an_edit_is_rolled_back_though_a_test_has_captured_its_hook(django_capture_on_commit_callbacks):
    row = limit("1/m")
    with transaction.atomic():
        edit(row, rate="2/m")
        with transaction.atomic():
            with django_capture_on_commit_callbacks() as hooks:
                edit(row, rate="3/m")
            assert stored_amount() == 3
            transaction.set_rollback(True)
        assert hooks
        assert stored_amount() == 2


def test_a_commit_hook_from_before_an_edit_sees_it():
    row, seen = limit("1/m"), []
    assert stored_amount() == 1
    with transaction.atomic():
        transaction.on_commit(lambda: seen.append(stored_amount()))
        edit(row, rate="2/m")
    assert seen == [2]


def test_with_autocommit_off_a_committed_edit_gives_way_to_the_next():
    row = limit("1/m")
    transaction.set_autocommit(False)
    try:
        with transaction.atomic():
            edit(row, rate="2/m")
        transaction.commit()
        assert stored_amount() == 2
        transaction.commit()
        in_another_thread(lambda: edit(row, rate="3/m"))
        assert stored_amount() == 3
    finally:
        transaction.rollback()
        transaction.set_autocommit(True)


def test_a_sync_call_on_the_event_loop_gets_the_true_answer(tiers):
    async def ask():
        return limit_of("org:1")

    set_plan("org:1", "pro")
    assert async_to_sync(ask)() == 5


def test_reading_a_plan_leaves_the_callers_transaction_free_to_write(tiers):
    set_plan("org:1", "pro")
    with transaction.atomic():
        assert limit_of("org:1") == 5
        in_another_thread(lambda: plan("theirs"))
        assert plan("ours").pk


@pytest.mark.parametrize("store", ["redis", "memory"], indirect=True)
@pytest.mark.parametrize("busy_with", ["the poll", "the query"])
def test_after_an_idle_second_no_thread_gets_the_old_rules(store, clock, monkeypatch, busy_with):
    row, worker = limit("10/h"), RuleCache()

    def amount():
        return worker.rulebook().stored.by_name["requests"][0].spec.amount

    amount()
    edit(row, rate="25/h")
    clock.advance(1.3)
    watching, meanwhile = during_the_next_query(amount)
    if busy_with == "the poll":
        changes_since = store.changes_since

        def slowly(cursor):
            monkeypatch.setattr(store, "changes_since", changes_since)
            meanwhile.append(in_another_thread(amount))
            return changes_since(cursor)

        monkeypatch.setattr(store, "changes_since", slowly)
    with watching:
        assert amount() == 25
    assert meanwhile == [25]


@pytest.mark.parametrize(("how", "seconds"), [("a save", 0.9), ("a bulk insert", 59)])
def test_a_first_row_reaches_a_worker_that_goes_by_its_list(redis, clock, monkeypatch, how, seconds):
    def plans_of(subject):
        return len(worker.subject_policy(worker.rulebook(), subject).plans)

    monkeypatch.setattr("django_ratelimit_plans.rules.cache.FEW_LOOKUPS", 0)
    worker, pro = RuleCache(), plan("pro")
    assert plans_of("org:0") == 0
    clock.advance(50)
    assert plans_of("org:1") == 0
    for subject in ("org:1", "org:2"):
        if how == "a save":
            set_plan(subject, pro)
        else:
            Assignment.objects.bulk_create([Assignment(subject=subject, plan=pro)])
    assert plans_of("org:2") == 0
    clock.advance(seconds)
    assert (plans_of("org:1"), plans_of("org:2"), plans_of("org:3")) == (1, 1, 0)
