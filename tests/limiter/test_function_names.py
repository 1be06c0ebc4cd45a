"""A key function's name is part of its counter's. CI runs these on two versions of Python."""

from datetime import date

import pytest

from django_ratelimit_plans import ratelimit, testing
from django_ratelimit_plans.core.operations import QUOTA
from django_ratelimit_plans.core.rates import MONTH
from django_ratelimit_plans.core.text import digest
from django_ratelimit_plans.db.times import start_of_day, to_datetime
from django_ratelimit_plans.limiter.code_limits import name_of
from django_ratelimit_plans.models import UsageAccount
from tests.shortcuts import ok, passes

LAMBDAS = {
    "xxh2YHr3 plain": lambda group, request: request.GET["team"],
    "i3SYt/xB": lambda group, request: request.path.split("/")[2:4][0],
    "F1EmoVws": lambda group, request: ",".join([each.lower() for each in request.GET if each != "page"]),
    "+7QePOeQ": lambda group, request: f"{request.GET.get('a', default=None)}:{any(x for x in (1, 300))}",
    "D55gwV4L": lambda group, request: request.path[-1] if request.method in ("GET", 7) else 60 * 60,
    "xxh2YHr3 in a comprehension": [lambda group, request: request.GET["team"] for _ in range(1)].pop(),
}


@pytest.mark.parametrize("label", LAMBDAS)
def test_a_lambda_has_the_same_name_under_every_python(label):
    assert name_of(LAMBDAS[label]) == f"{__name__}.<lambda>{label.split()[0]}"


def test_lambdas_that_differ_in_a_number_have_different_names():
    by_team, by_user = lambda group, request: request.path[1], lambda group, request: request.path[2]
    assert name_of(by_team) != name_of(by_user)


def test_usage_that_version_0_2_0_stored_under_a_lambdas_bytecode_counts(db):
    by_team, day = lambda group, request: request.GET["team"], date(2027, 3, 9)
    code = by_team.__code__
    old_name = f"{__name__}.{by_team.__qualname__}" + digest(code.co_code, code.co_names, ["team"], size=6)
    counter = digest(f"'teams' {old_name!r} ()", QUOTA, MONTH * 1000, False, size=6)
    start = start_of_day(day)
    times = {"day": day, "at": start, "period_start": start, "period_end": start + 86_400_000}
    account = UsageAccount.objects.create(tag=digest("=7"), limit_key=counter)
    account.usageline_set.create(counter=counter, used=3, paid_by="included", **times)
    view = ratelimit("5/month", key=by_team, group="teams")(ok)
    with testing.clock(to_datetime(start_of_day(day) + 3_600_000)):
        assert [passes(view, 9, path=f"/?team={team}") for team in (7, 8)] == [2, 5]
