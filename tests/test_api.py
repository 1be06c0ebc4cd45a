import pytest
from asgiref.sync import async_to_sync
from django.db.models import ProtectedError

from django_ratelimit_plans import (
    Limiter,
    areset,
    aset_override,
    aset_plan,
    aunlock,
    ausage,
    reset,
    set_plan,
    usage,
)
from django_ratelimit_plans.models import Assignment
from tests.shortcuts import limit, plan, with_token

pytestmark = pytest.mark.usefixtures("store", "clock")


def test_set_plan_is_idempotent_and_names_an_unknown_plan(tiers, sam):
    set_plan(sam, "pro", quota_day=7)
    set_plan(f"user:{sam.pk}", "pro")
    assert list(Assignment.objects.values_list("quota_day", flat=True)) == [7]
    with pytest.raises(ValueError, match="no plan 'gold'"):
        set_plan(sam, "gold")
    with pytest.raises(ProtectedError):
        plan("pro").delete()


def test_reset_clears_one_subject_and_one_name(sam, admin_user):
    limit("9/m")
    limit("9/d", "daily")
    limit("99/m", "site", per="global")
    for user in (sam, admin_user):
        with_token(user).get("/api/drf/")
    reset(sam, "daily")
    assert [[item.used for item in usage(user)] for user in (sam, admin_user)] == [[0, 1], [1, 1]]
    reset(sam)
    assert [item.used for item in usage(sam)] == [0, 0]


def test_the_async_twins(tiers, sam):
    async def use():
        await aset_plan(sam, "pro")
        await aset_override(sam, "requests", "7/m")
        await areset(sam)
        limiter = Limiter("x", "2/m")
        left = [(await limiter.ahit("a")).remaining, (await limiter.apeek("a")).remaining]
        await limiter.areset("a")
        return (await ausage(sam))[0].limit, left, (await limiter.apeek("a")).remaining, await aunlock("sam")

    assert async_to_sync(use)() == (7, [1, 1], 2, 0)
