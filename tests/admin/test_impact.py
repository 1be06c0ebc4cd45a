"""An edit that could hurt is shown first. A harmless one saves at once."""

from datetime import timedelta
from io import StringIO

import pytest
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.core.management import call_command

from django_ratelimit_plans import grant, history, set_override, set_plan, usage
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import (
    Assignment,
    BanRule,
    Endpoint,
    Limit,
    LoginRule,
    Override,
    Plan,
    Violation,
)
from tests.shortcuts import ADMIN, edit, endpoint, limit, passed, plan, with_token

from .helpers import confirm, is_asking, submit, words

pytestmark = pytest.mark.usefixtures("starter", "clock")


def page_of(name, slug="free"):
    return f"limit/{Limit.objects.get(name=name, plan__slug=slug, mode='enforce').pk}/change/"


def stored():
    return [list(model.objects.values()) for model in (Plan, Endpoint, Limit, LogEntry)]


@pytest.fixture(autouse=True)
def _a_customer(sam, starter, clock):
    passed(with_token(sam), "/api/drf/", 3)


@pytest.mark.parametrize(
    ("name", "changes", "line"),
    [
        ("requests", {"mode": "shadow"}, "Free (1 customer): requests, 60 a minute → no limit"),
        ("requests", {"mode": "off"}, "Free (1 customer): requests, 60 a minute → no limit"),
        ("requests", {"rate": "unlimited"}, "60 a minute → no limit"),
        ("requests", {"rate": "0/m"}, "No request can pass"),
        ("monthly", {"rate": "500/d", "algorithm": "quota"}, "starts again from 0"),
        ("monthly", {"per": "ip"}, "starts again from 0"),
        ("requests", {"refund_on": "2xx"}, "Requests that succeed no longer count"),
        (
            "requests",
            {"counts": "charges"},
            "Requests that succeed no longer count",
        ),
        ("requests", {"per": "global"}, "All callers now share one counter"),
        ("monthly", {"rate": "2/month"}, "Whoever has used more than that is refused"),
        ("monthly", {"mode": "soft"}, "10,000 a month, then overage"),
        ("requests", {"name": "signup"}, "use the name “signup” already"),
    ],
)
def test_a_limits_form_asks_first(admin_client, name, changes, line):
    before, response = stored(), submit(admin_client, page_of(name), **changes)
    assert line in words(response)
    assert "successfully" not in response.text
    assert stored() == before
    assert "successfully" in confirm(admin_client, response).text
    assert stored() != before


@pytest.mark.parametrize(
    ("changes", "line"),
    [
        ({"exempt": "on"}, "Anonymous callers: requests, 30 a minute → no limit"),
        ({"paths": "/apu/*"}, "“requests” no longer applies to some or all requests to /api/plain/"),
        ({"methods": "POST"}, "no longer applies"),
        ({"slug": "api"}, "code names the endpoint “default”"),
    ],
)
def test_an_endpoints_form_asks_first(admin_client, changes, line):
    response = submit(admin_client, f"endpoint/{endpoint().pk}/change/", **changes)
    assert is_asking(response)
    assert line in words(response)


def test_a_cost_that_no_limit_can_meet(admin_client):
    limit("10/m", "points", counts="cost")
    response = submit(admin_client, "endpoint/add/", slug="dear", paths="/api/plain/", cost="11")
    assert "Requests that cost 11 can never pass" in words(response)
    response = submit(admin_client, "endpoint/add/", slug="dear", paths="/api/plain/", cost="10")
    assert "a request takes up to 10. Some requests that pass now may be refused" in words(response)


def test_a_harmless_edit_saves_at_once_and_says_what_it_did(admin_client):
    response = submit(admin_client, page_of("requests"), rate="90 a minute")
    assert "Free (1 customer): requests, 60 a minute → 90 a minute" in words(response)
    assert Limit.objects.filter(rate="90 a minute").exists()


def test_deleting_shows_the_impact_on_djangos_own_page(admin_client):
    url = f"{ADMIN}/plan/{plan('free').pk}/delete/"
    assert is_asking(admin_client.post(url, {"post": "yes"}))
    assert "Free (1 customer): requests, 60 a minute → no limit" in admin_client.get(url).text
    admin_client.post(url, {"post": "yes"})
    assert not Plan.objects.filter(slug="free").exists()


def test_so_does_the_bulk_action_with_the_overrides_that_it_strands(admin_client, sam):
    set_override(sam, "requests", "5/m")
    chosen = list(Limit.objects.filter(name="requests").values_list("pk", flat=True))
    action = {"action": "delete_selected", "_selected_action": chosen}
    assert (
        "Custom limits on “requests” will have no effect" in admin_client.post(f"{ADMIN}/limit/", action).text
    )
    admin_client.post(f"{ADMIN}/limit/", {**action, "post": "yes"})
    assert not Limit.objects.filter(name="requests").exists()


def test_a_confirmation_holds_only_for_what_was_shown(admin_client):
    response = submit(admin_client, page_of("requests"), mode="off")
    Limit.objects.get(name="requests", plan__slug="anonymous").delete()
    assert "Anonymous callers, Free (1 customer): requests" in words(confirm(admin_client, response))
    assert not Limit.objects.filter(mode="off").exists()


def test_renaming_a_plan_that_a_resolver_names(admin_client, configure, sam):
    configure(SUBJECT="tests.project.hooks.organisation")
    edit(sam, last_name="acme", first_name="pro")
    passed(with_token(sam), "/api/drf/", 1)
    response = submit(admin_client, f"plan/{plan('pro').pk}/change/", slug="gold")
    assert is_asking(response)
    assert "Pro (1 customer): requests, 1,000 a minute → 60 a minute" in words(response)


def test_the_default_plan_changes_in_one_step(admin_client, sam):
    response = submit(admin_client, f"plan/{plan('pro').pk}/change/", default_for="authenticated")
    assert "Free (1 customer): moved to Pro" in words(response)
    assert (plan("free").default_for, usage(sam)[1].limit) == ("nobody", 1000)


def test_a_new_name_carries_overrides_usage_and_history(store, admin_client, sam):
    set_override(sam, "monthly", "5/month")
    passed(with_token(sam), "/api/drf/", 9)
    assert not is_asking(submit(admin_client, page_of("monthly"), name="calls"))
    assert {item.name: (item.limit, item.used) for item in usage(sam)}["calls"] == (5, 5)
    writer.stop()
    assert Limit.objects.filter(name="calls").count() == 4
    for model, field in [(Override, "name"), (Violation, "limit_name")]:
        assert set(model.objects.values_list(field, flat=True)) == {"calls"}
    assert [(row.name, row.used) for row in history(sam)] == [("calls", 5)]
    limit("9/month", "monthly")
    assert {item.name: item.used for item in usage(sam)}["monthly"] == 0


def test_all_of_a_name_cannot_take_another_that_is_in_use(admin_client):
    before = stored()
    assert "so choose another name" in submit(admin_client, page_of("monthly"), name="requests").text
    assert stored() == before


def test_apply_prints_the_same_lines_and_asks_nothing(tmp_path):
    (file := tmp_path / "rules.toml").write_text(
        '[[limits]]\nname = "requests"\nplan = "free"\nrate = "unlimited"'
    )
    for options in (["--dry-run"], []):
        call_command("ratelimit", "apply", file, *options, stdout=(out := StringIO()))
        assert "Warning: Free (1 customer): requests, 60 a minute → no limit" in out.getvalue()
    assert Limit.objects.get(name="requests", plan__slug="free").rate == "unlimited"


def test_a_file_changes_the_default_plan_in_one_step(tmp_path):
    (file := tmp_path / "rules.toml").write_text('[plans.pro]\ndefault_for = "authenticated"')
    call_command("ratelimit", "apply", file, stdout=StringIO())
    assert Plan.objects.get(default_for="authenticated").slug == "pro"


def test_each_line_that_matches_nothing_is_named_and_marked(admin_client):
    response = submit(admin_client, "endpoint/add/", slug="two", paths="/api/plain/\n/api/plian/")
    assert "“/api/plian/” matches no URL" in words(response)
    assert "/api/plain/ /api/plian/ (matches nothing)" in words(response).replace("//api", "/ /api")


@pytest.mark.parametrize(
    ("key", "cause"),
    [("header:HTTP_AUTHORIZATION", "header:authorization"), ("url:nope", "has an argument “nope”")],
)
def test_a_key_that_can_have_no_value(admin_client, key, cause):
    given = {"name": "new", "rate": "1/m", "endpoint": endpoint().pk}
    assert cause in words(submit(admin_client, "limit/add/", per=key, **given))
    assert "successfully" in words(
        confirm(admin_client, submit(admin_client, "limit/add/", per="url:pk", **given))
    )
    limit("1/m", "old", per=key)
    assert words(admin_client.get(f"{ADMIN}/limit/")).count("matches nothing") == 1


def test_a_bad_rate_and_a_bad_key_are_both_reported(admin_client):
    text = words(submit(admin_client, page_of("requests"), rate="fast", per="whoever"))
    assert "is not a rate" in text
    assert "is not a key" in text


def test_a_shadow_limit_can_be_turned_off_and_still_exported(admin_client, tmp_path):
    shadow = limit("1/m", of="free", mode="shadow")
    assert "successfully" in words(submit(admin_client, f"limit/{shadow.pk}/change/", mode="off"))
    edit(Limit.objects.get(name="requests", plan__slug="free", mode="enforce"), mode="off")
    with (tmp_path / "rules.toml").open("w") as file:
        call_command("ratelimit", "export", stdout=file)
    call_command("ratelimit", "apply", file.name, "--prune", stdout=(out := StringIO()))
    assert out.getvalue() == "No changes.\n"


def test_the_plans_table_shows_what_an_exempt_endpoint_lifts(admin_client):
    assert "reaches nobody" not in words(admin_client.get(f"{ADMIN}/plan/"))
    edit(endpoint(), exempt=True)
    assert "It reaches nobody: its endpoint is exempt." in words(admin_client.get(f"{ADMIN}/plan/"))


def test_a_plan_can_go_between_two_others(admin_client):
    submit(admin_client, "plan/add/", slug="team", position="25")
    assert [each.slug for each in Plan.objects.all()] == ["anonymous", "free", "team", "pro", "enterprise"]


def test_a_double_click_copies_and_enforces_once(admin_client):
    shadow = limit("9/m", of="free", mode="shadow")
    for url in (f"plan/{plan('pro').pk}/copy/", f"limit/{shadow.pk}/enforce/"):
        first, entries = admin_client.post(f"{ADMIN}/{url}"), LogEntry.objects.count()
        assert admin_client.post(f"{ADMIN}/{url}").url == first.url
        assert LogEntry.objects.count() == entries
    assert Plan.objects.count() == 5


def test_an_ended_trial_does_not_keep_a_plan_but_keeps_its_billing_day(admin_client, sam, clock):
    set_plan(sam, "pro", expires_at=clock.now() + timedelta(days=1), quota_day=20)
    page = f"plan/{plan('pro').pk}/delete/"
    assert "Give each another plan" in admin_client.get(f"{ADMIN}/{page}").text
    clock.advance(86_400)
    submit(admin_client, page)
    assert not Plan.objects.filter(slug="pro").exists()
    assert Assignment.objects.values_list("plan", "quota_day").get() == (None, 20)


def test_lowering_a_soft_quota_asks_first(admin_client):
    row = Limit.objects.get(name="monthly", plan__slug="free")
    edit(row, mode="soft")
    assert not is_asking(submit(admin_client, f"limit/{row.pk}/change/", rate="20k/month"))
    response = submit(admin_client, f"limit/{row.pk}/change/", rate="2/month")
    assert is_asking(response)
    assert "What is used past that becomes overage" in words(response)


def test_an_edit_that_strands_credits_says_so(admin_client, sam):
    row = limit("1/month", "tokens")
    grant(sam, "tokens", 50)
    assert "can no longer be spent" in words(submit(admin_client, f"limit/{row.pk}/change/", rate="1/h"))
    assert "can no longer be spent" not in words(
        submit(admin_client, f"limit/{row.pk}/change/", name="words")
    )


@pytest.mark.parametrize(
    ("changes", "asks"),
    [
        ({"rate": "60/day"}, True),
        ({"rate": "1000/month"}, True),
        ({"rate": "1/s"}, True),
        ({"rate": "30/m", "algorithm": "token_bucket"}, True),
        ({"algorithm": "concurrency"}, True),
        ({"per": "ip"}, True),
        ({"rate": "2/m"}, True),
        ({"rate": "60/s"}, False),
        ({"rate": "3600/h"}, False),
        ({"algorithm": "token_bucket", "burst": "120"}, False),
        ({"message": "Slow down."}, False),
    ],
)
def test_it_goes_by_what_callers_could_do_and_names_them(admin_client, changes, asks):
    response = submit(admin_client, page_of("requests"), **changes)
    assert (is_asking(response), "Among them: sam" in words(response)) == (asks, asks)


@pytest.mark.parametrize(
    ("fields", "asks"),
    [
        ({"rate": "1/month"}, True),
        ({"rate": "3/m", "per": "global"}, True),
        ({"rate": "1/month", "mode": "shadow"}, False),
        ({"rate": "1/m", "plan": "pro"}, False),  # nobody is on it
    ],
)
def test_a_new_limit_is_asked_about_if_it_could_refuse_anybody(admin_client, fields, asks):
    given = {**fields, "plan": plan(fields["plan"]).pk} if "plan" in fields else fields
    assert is_asking(submit(admin_client, "limit/add/", name="new", endpoint=endpoint().pk, **given)) == asks


def test_lowering_a_limit_per_seat_asks(admin_client):
    edit(Limit.objects.get(name="requests", plan__slug="free"), per_seat=True)
    assert is_asking(submit(admin_client, page_of("requests"), rate="50/m"))


@pytest.mark.parametrize("detour", ["slug", "endpoint", "rate", "window", "paths"])
def test_lowering_counts_and_names_those_over_it_whatever_was_edited_and_put_back(admin_client, detour):
    for number in range(12):
        passed(with_token(User.objects.create(username=f"c{number}")), "/api/drf/", 9 + number)
    row = Limit.objects.get(name="requests", plan__slug="free")
    changed, field, values = {
        "slug": (plan("free"), "slug", ["starter"]),
        "endpoint": (endpoint(), "slug", ["api"]),
        "rate": (row, "rate", ["6/m", "60/m"]),
        "window": (row, "rate", ["600/h", "60/m"]),
        "paths": (endpoint(), "paths", ["/apu/*", "/api/*"]),
    }[detour]
    for value in values:
        edit(changed, **{field: value})
    asking = submit(admin_client, f"limit/{row.pk}/change/", rate="10/m")
    assert "10 customers went over that. Among them: c11 (up to 20), c10 (up to 19)" in words(asking)


def test_enforcing_a_shadow_keeps_the_message_and_a_copy_shows_it(admin_client):
    edit(Limit.objects.get(name="requests", plan__slug="free"), message="Upgrade to Pro.")
    shadow = limit("90/m", of="free", mode="shadow")
    admin_client.post(f"{ADMIN}/limit/{shadow.pk}/enforce/")
    assert Limit.objects.values_list("mode", "message").get(pk=shadow.pk) == ("enforce", "Upgrade to Pro.")
    copied = admin_client.post(f"{ADMIN}/plan/{plan('free').pk}/copy/", follow=True)
    assert "tells refused customers: “Upgrade to Pro.”" in copied.text


def test_a_limit_that_no_url_meets_is_marked(admin_client):
    assert "matches no URL" not in words(admin_client.get(f"{ADMIN}/limit/"))
    row = limit("4/m", "lost", endpoint("typo", "/apu/*"), algorithm="concurrency")
    for page in ("plan/", "limit/", f"limit/{row.pk}/change/"):
        assert words(admin_client.get(f"{ADMIN}/{page}")).count("matches no URL") == 1
    assert "4 at once" in words(admin_client.get(f"{ADMIN}/limit/"))


def test_a_plan_that_cannot_be_deleted_says_who_has_it_and_what_to_do(admin_client, sam):
    set_plan(sam, "pro")
    page = admin_client.get(f"{ADMIN}/plan/{plan('pro').pk}/delete/").text
    assert ">sam</a>" in page
    assert "Give each another plan on their page" in page


def test_a_lower_amount_is_asked_about_where_its_traffic_is_under_another_window(admin_client):
    assert not is_asking(submit(admin_client, page_of("requests"), rate="3600/h"))
    assert is_asking(submit(admin_client, page_of("requests"), rate="1/h"))


def test_a_shadow_vouches_only_for_the_form_in_which_it_has_run(admin_client, sam):
    shadow = limit("50/m", "pace", mode="shadow")
    enforce = f"{ADMIN}/limit/{shadow.pk}/enforce/"
    assert is_asking(admin_client.post(enforce))
    passed(with_token(sam), "/api/drf/", 3)
    assert is_asking(submit(admin_client, f"limit/{shadow.pk}/change/", mode="enforce", rate="1/m"))
    assert not is_asking(admin_client.post(enforce))


@pytest.mark.parametrize(
    ("page", "changes", "line"),
    [
        ("banrule/add/", {"name": "all", "on": "200", "rate": "1/d"}, "That includes requests that succeed."),
        ("banrule/add/", {"name": "all", "on": "200", "rate": "1/d", "mode": "shadow"}, ""),
        ("loginrule/{}/change/", {"rate": "1/d"}, "some logins that pass now may be stopped"),
        ("loginrule/{}/change/", {"mode": "off"}, "this no longer protects logins"),
        ("loginrule/{}/change/", {"rate": "9/m"}, ""),
    ],
)
def test_login_rules_and_ban_rules_are_asked_about_too(admin_client, page, changes, line):
    response = submit(admin_client, page.format(LoginRule.objects.first().pk), **changes)
    assert (is_asking(response), line in words(response)) == (bool(line), True)


def test_so_is_a_wider_endpoint_under_a_ban_rule(admin_client):
    watched = endpoint("watched", "/secret/*")
    BanRule.objects.create(name="scanners", on="404", rate="2/m", endpoint=watched)
    assert not is_asking(submit(admin_client, f"endpoint/{watched.pk}/change/", slug="hidden"))
    assert is_asking(submit(admin_client, f"endpoint/{watched.pk}/change/", paths="/*"))
