from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from django.contrib.auth.models import User
from django.db import transaction

from django_ratelimit_plans import (
    block,
    charge,
    grant,
    revoke,
    set_overage_cap,
    set_override,
    set_plan,
    set_subscription,
    statements,
    testing,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import AccessRule, Assignment, OverageCap, Override, Plan
from tests.shortcuts import command, limit, plan

pytestmark = pytest.mark.usefixtures("db")
ANCHOR = datetime(2027, 3, 15, 9, 30, tzinfo=UTC)


@pytest.fixture
def clock():
    with testing.clock(ANCHOR + timedelta(days=1)) as frozen:
        yield frozen


@pytest.fixture(autouse=True)
def _plans(db, clock):
    plan("free")
    limit("10/month", name="tokens", mode="soft", of="pro")


def subjects_with_rules():
    models = (Assignment, Override, OverageCap, AccessRule)
    return [set(model.objects.values_list("subject", flat=True)) for model in models]


def test_their_rules_go_and_nobody_elses(sam):
    other = User.objects.create_user("other")
    for user in (sam, other):
        set_plan(user, "pro")
        set_plan(user, "pro", expires_at=ANCHOR + timedelta(days=9))
        set_override(user, "tokens", "20/month", reason="Sam Smith rang")
        set_overage_cap(user, "tokens", 5)
        block(user, reason="Sam Smith did not pay")
    sam.delete()
    assert subjects_with_rules() == [{f"user:{other.pk}"}] * 4


@pytest.mark.parametrize("is_written", [False, True])
@pytest.mark.parametrize("days", [1, 20])  # before and after the first of the next month
def test_their_last_period_is_invoiced_whole_though_the_plan_is_pruned(
    store, sam, clock, tmp_path, days, is_written
):
    subject = f"user:{sam.pk}"
    set_subscription(sam, "pro", anchor=ANCHOR)
    set_override(sam, "tokens", "20/month")
    grant(sam, "tokens", 5)
    charge(sam, "tokens", 22)
    clock.advance(timedelta(days=days))
    charge(sam, "tokens", 10)
    if is_written:
        writer.stop()
    clock.advance(1)
    sam.delete()
    (file := tmp_path / "rules.toml").write_text('limits = []\n[plans.free]\ndefault_for = "authenticated"')
    command("apply", file, "--prune")
    assert [each.slug for each in Plan.objects.all()] == ["free"]
    assert not list(statements())
    clock.advance(timedelta(days=62))
    assert [
        (each.subject, each.start, each.end, each.used, each.credits, each.due_by_plan)
        for each in statements()
    ] == [(subject, ANCHOR, ANCHOR.replace(month=4), 32, 5, {"pro": 7})]


def test_unspent_credits_can_still_be_revoked_for_a_refund(sam):
    subject = f"user:{sam.pk}"
    set_plan(sam, "pro")
    grant(sam, "tokens", 50, reference="pack")
    charge(sam, "tokens", 30)
    sam.delete()
    assert revoke(subject, "tokens", "pack") == 30


@pytest.mark.parametrize("alias", ["default", "other"])
def test_a_delete_that_is_rolled_back_keeps_the_plan(other_db, alias):
    users = User.objects.using(alias)
    Assignment.objects.create(subject=f"user:{users.create(username='sam').pk}", plan=plan("pro"))
    with suppress(ZeroDivisionError), transaction.atomic(alias):
        users.delete()
        raise ZeroDivisionError
    assert Assignment.objects.exists()
    users.delete()
    assert not Assignment.objects.exists()


def test_deleting_a_copy_in_another_database_keeps_the_live_users_plan(other_db, sam):
    set_plan(sam, plan("pro"))
    User.objects.using("other").create(pk=sam.pk, username="sam").delete()
    assert Assignment.objects.exists()
