"""A limit's form, and what it and its question say about whom the limit reaches."""

import pytest
from django.core.management import CommandError

from django_ratelimit_plans import set_plan, usage
from django_ratelimit_plans.models import Limit, Plan
from tests.shortcuts import ADMIN, command, edit, endpoint, limit, passed, with_token

from .helpers import Forms, confirm, is_asking, submit, words

pytestmark = pytest.mark.usefixtures("starter", "clock")


def page_of(row):
    return f"limit/{row.pk}/change/"


def requests_of(slug):
    return Limit.objects.get(name="requests", plan__slug=slug)


def open_parts(response):
    return [str(heading) for heading, is_open, _ in response.context["parts"] if is_open]


def test_a_part_is_open_only_if_something_in_it_is_set_or_faulty(admin_client):
    row = requests_of("free")
    for page in ("limit/add/", page_of(row)):
        assert open_parts(admin_client.get(f"{ADMIN}/{page}")) == []
    assert open_parts(submit(admin_client, page_of(row), burst="5")) == ["How it counts"]
    edit(row, message="Slow down.")
    assert open_parts(admin_client.get(f"{ADMIN}/{page_of(row)}")) == ["What customers are told"]


@pytest.mark.parametrize(
    ("fields", "is_offered"),
    [
        ({"rate": "9/m"}, False),
        ({"rate": "9/month"}, True),
        ({"rate": "unlimited"}, True),
        ({"rate": "?"}, True),
        ({"alert_at": "50"}, True),
    ],
)
def test_alerts_are_not_offered_on_a_sound_limit_that_is_no_quota(admin_client, fields, is_offered):
    row = requests_of("free")
    Limit.objects.filter(pk=row.pk).update(**fields)
    shown = Forms(admin_client.get(f"{ADMIN}/{page_of(row)}")).by_action[""]
    assert ("alert_at" in shown) == is_offered


def test_a_key_that_is_not_in_the_list_can_be_typed_and_is_kept(admin_client):
    row = limit("5/m", "pace", of="pro")
    assert "For each address" in words(admin_client.get(f"{ADMIN}/{page_of(row)}"))
    assert "but not both" in words(submit(admin_client, page_of(row), per="ip", other_per="header:X-Team"))
    submit(admin_client, page_of(row), other_per="header:X-Team")
    submit(admin_client, page_of(row), rate="6/m")
    assert Limit.objects.values_list("per", "rate").get(pk=row.pk) == ("header:x-team", "6/m")


@pytest.mark.parametrize("way", ["form", "code"])
def test_a_rename_takes_every_limit_of_the_name(admin_client, way):
    row = limit("2000/month", "tokens", of="free", counts="charges")
    limit("9000/month", "tokens", of="pro", counts="charges")
    if way == "form":
        assert "is now called “words” on every plan" in words(
            submit(admin_client, page_of(row), name="words")
        )
    else:
        edit(row, name="words")
    set_plan("org:1", "pro")
    assert {each.name: each.limit for each in usage("org:1")}["words"] == 9000
    assert not Limit.objects.filter(name="tokens").exists()


def test_a_rules_file_cannot_rename_only_some(tmp_path):
    entry = '[[limits]]\nname = "{}"\nplan = "{}"\nrate = "60/m"\n'.format
    renaming = entry("calls", "free") + 'renamed_from = "requests"\n'
    (file := tmp_path / "rules.toml").write_text(renaming + entry("requests", "pro"))
    with pytest.raises(CommandError, match=r"number 2 .* so call this calls too"):
        command("apply", file)
    file.write_text(renaming + entry("calls", "pro"))
    command("apply", file)
    assert Limit.objects.filter(name="calls").count() == 4


def test_plans_that_share_an_effect_share_its_line(admin_client, sam):
    set_plan(sam, "pro")
    asking = submit(admin_client, page_of(requests_of("free")), per="global")
    assert [line["text"] for line in asking.context["changes"]] == [
        "Anonymous callers, Free (0 customers), Pro (1 customer), Enterprise (0 customers): requests, "
        "for each customer → shared by all callers. All callers now share one counter."
    ]


@pytest.mark.parametrize("page", ["limit/add/", "limit/{}/change/"])
def test_no_leads_back_to_the_form_as_it_was_typed(admin_client, page):
    page, before = page.format(requests_of("free").pk), list(Limit.objects.values())
    typed = {"name": "pace", "endpoint": str(endpoint().pk), "rate": "1/m", "message": "Slow down."}
    asking = submit(admin_client, page, **typed)
    assert 'name="_going_back"' in asking.text
    back = admin_client.post(f"{ADMIN}/{page}", Forms(asking).by_action[""] | {"_going_back": "yes"})
    assert typed.items() <= Forms(back).by_action[""].items()
    assert ("errornote" in back.text, list(Limit.objects.values())) == (False, before)


@pytest.mark.parametrize("requests", [0, 5])
def test_a_far_lower_amount_asks_where_there_is_too_little_traffic_to_judge_it(admin_client, sam, requests):
    if requests:
        set_plan(sam, "enterprise")
        passed(with_token(sam), "/api/drf/", requests)
    assert is_asking(submit(admin_client, page_of(requests_of("enterprise")), rate="10/m"))


def test_a_message_for_everyone_says_who_will_see_it(admin_client):
    row = limit("5/m", "pace")
    limit("9/m", "pace", of="pro")
    assert "applies to: Anonymous, Free, Enterprise." in words(admin_client.get(f"{ADMIN}/{page_of(row)}"))
    asking = submit(admin_client, page_of(row), message="Upgrade to Pro.")
    assert is_asking(asking)
    assert "Enterprise (0 customers): when “pace” refuses them, they are told “Upgrade" in words(asking)


@pytest.mark.parametrize("cause", ["every plan has its own", "its endpoint matches no URL"])
def test_a_limit_that_reaches_nobody_says_so(admin_client, cause):
    if cause == "every plan has its own":
        row = limit("5/m", "pace", endpoint("plain", "/api/plain/"), mode="shadow")
        assert "Nobody so far" in words(admin_client.get(f"{ADMIN}/limit/{row.pk}/shadow/"))
        for each in Plan.objects.all():
            limit("9/m", "pace", row.endpoint, of=each.slug)
    else:
        row = limit("5/m", "pace", endpoint("typo", "/apu/*"), mode="shadow")
    said = f"It reaches nobody: {cause}"
    for page in (f"limit/{row.pk}/shadow/", page_of(row), "limit/", "plan/"):
        text = words(admin_client.get(f"{ADMIN}/{page}"))
        assert (said in text, "Nobody so far" in text) == (True, False), page
    response = admin_client.post(f"{ADMIN}/limit/{row.pk}/enforce/", follow=True)
    text = words(confirm(admin_client, response) if is_asking(response) else response)
    assert (f"“pace”: {said}" in text, "is now enforced" in text) == (True, False)
