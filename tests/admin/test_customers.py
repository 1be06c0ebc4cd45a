import pytest
from django.contrib.admin.models import LogEntry

from django_ratelimit_plans import set_override, set_plan, usage
from django_ratelimit_plans.models import Override
from tests.shortcuts import ADMIN, edit, endpoint, limit, passed, plan, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


def text_of(client, page, **query):
    response = client.get(f"{ADMIN}/{page}", query, follow=True)
    assert response.status_code == 200
    return " ".join(response.text.split())


@pytest.mark.parametrize("known_by", ["sam", "SAM@example.com", "user:{pk}", "{pk}", "am@exa"])
def test_a_customers_page_says_why(admin_client, sam, known_by):
    limit("2/m", of="pro", algorithm="token_bucket", burst=3)
    set_plan(sam, "pro")
    passed(with_token(sam), "/api/drf/", 4)
    page = text_of(admin_client, "customer/", q=known_by.format(pk=sam.pk))
    for words in (
        "(assigned)",
        "2 a minute, up to 3 at once",
        "from the plan “pro”",
        "3 of 3 used",
        "GET /api/drf/",
    ):
        assert words in page


def test_an_organisation_is_found_by_its_label_with_the_resolvers_plan(admin_client, sam, configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    limit("1/m", of="pro")
    edit(sam, first_name="pro", last_name="Acme_Ltd")
    passed(with_token(sam), "/api/drf/", 2)
    assert "org:Acme_Ltd" in text_of(admin_client, "customer/", q="Acme_Ltd")
    page = text_of(admin_client, "customer/org:Acme_5FLtd/change/")
    assert "1 of 1 used" in page
    assert "as of their request on" in page


def test_each_button_on_a_customers_page_acts_at_once_and_is_in_the_history(admin_client, sam, clock):
    limit("1/d", of="free", algorithm="quota")
    limit("9/d", of="pro", algorithm="quota")
    api = with_token(sam)
    assert passed(api, "/api/drf/", 20) == 1
    for button, data, then_passing in [
        ("raise", {"name": "requests", "amount": 3}, 2),
        ("reset", {"name": "requests"}, 3),
        ("block", {"reason": "Abuse"}, 0),
        ("unblock", {}, 0),
    ]:
        admin_client.post(f"{ADMIN}/customer/user:{sam.pk}/{button}/", data)
        assert passed(api, "/api/drf/", 20) == then_passing
        assert api.get("/api/drf/").status_code == (403 if button == "block" else 429)
    assert (Override.objects.get().rate, Override.objects.get().author) == ("3/d", "admin")
    clock.advance(86_400)
    admin_client.post(f"{ADMIN}/customer/user:{sam.pk}/plan/", {"plan": plan("pro").pk, "days": 7})
    assert usage(sam)[0].limit == 9
    assert [admin_client.get(entry.get_admin_url()).status_code for entry in LogEntry.objects.all()] == [
        200
    ] * 5


def test_a_bad_amount_is_named_and_changes_nothing(admin_client, sam):
    limit("1/d")
    response = admin_client.post(
        f"{ADMIN}/customer/user:{sam.pk}/raise/", {"name": "requests", "amount": "x"}, follow=True
    )
    assert "Amount: Enter a whole number." in response.text
    assert not Override.objects.exists()


def test_explain_shows_what_applies_and_what_was_replaced_for_nothing(admin_client, sam):
    limit("5/m", "signup", on=endpoint("signup", ""))
    set_override(sam, "signup", "0/m")
    page = text_of(admin_client, "explain/", path="/signup/", subject="sam@example.com")
    assert "429 from “signup”" in page
    assert page.count("replaced by a custom limit") == 2
    set_override(sam, "signup", None)
    assert "Allowed." in text_of(admin_client, "explain/", path="/signup/", subject="sam")
    assert usage(sam)[0].used == 0
    assert "Nobody is called" in text_of(admin_client, "explain/", path="//[", subject="kim")


def test_an_override_is_made_by_email_and_listed_by_name(admin_client, sam):
    limit("1/m")
    admin_client.post(
        f"{ADMIN}/override/add/", {"subject": "sam@example.com", "name": "requests", "rate": "7/m"}
    )
    assert usage(sam)[0].limit == 7
    assert ">sam</a>" in text_of(admin_client, "override/", q="sam")


def test_a_members_page_leads_to_the_organisation_and_shows_their_share(admin_client, sam, configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    limit("9/m", of="pro")
    limit("1/m", "member", of="pro", per="user")
    edit(sam, first_name="pro", last_name="Acme")
    passed(with_token(sam), "/api/drf/", 1)
    page = text_of(admin_client, "customer/", q="sam")
    assert "org_3AAcme" in page
    assert "1 of 1 used" in page
    assert "429 from “member”" in text_of(admin_client, "explain/", path="/api/drf/?q=한", subject="sam")
    admin_client.post(f"{ADMIN}/customer/user:{sam.pk}/raise/", {"name": "member", "amount": 3})
    assert passed(with_token(sam), "/api/drf/", 9) == 2


def test_a_former_assignment_is_not_taken_for_the_resolvers_plan(admin_client, client, configure):
    configure(SUBJECT="tests.project.hooks.named_in_header")
    limit("0/m", of="pro")
    limit("5/m", of="free")
    set_plan("acme", "pro")
    client.get("/api/plain/", headers={"X-Subject": "acme"})
    set_plan("acme", None)
    assert "5 a minute" in text_of(admin_client, "customer/acme/change/")


def test_raising_never_lowers(admin_client, sam):
    limit("9/m")
    admin_client.post(f"{ADMIN}/customer/user:{sam.pk}/raise/", {"name": "requests", "amount": 1})
    assert usage(sam)[0].limit == 9


def test_a_network_is_no_subject_but_its_block_shows_on_an_addresss_page(admin_client):
    rule = {"action": "block", "reason": "Scraping"}
    assert (
        "is a network"
        in admin_client.post(f"{ADMIN}/accessrule/add/", {**rule, "subject": "192.0.2.0/24"}).text
    )
    admin_client.post(f"{ADMIN}/accessrule/add/", {**rule, "network": "192.0.2.0/24"})
    assert "Scraping" in text_of(admin_client, "customer/", q="192.0.2.7")


@pytest.mark.parametrize(
    "text", ["9" * 25, "user:" + "9" * 25, "10.0.0.0/8", "ip:[", "a\x00b", "2001:db8::1"]
)
def test_any_search_opens(admin_client, text):
    for page in ("customer/", "violation/", "override/", "accessrule/"):
        assert admin_client.get(f"{ADMIN}/{page}", {"q": text}, follow=True).status_code == 200
