"""The record of changes, the buttons that put one back, and forms that a colleague has overtaken."""

import pytest
from django.contrib.auth.models import Permission, User
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_ratelimit_plans import Subject, charge, history, usage
from django_ratelimit_plans.models import BanRule, Limit, LoginRule, Plan, Revision
from tests.shortcuts import ADMIN, command, edit, last_revision, limit, logged_in, plan

from .helpers import Forms, confirm, customer_url, is_asking, submit, words

pytestmark = pytest.mark.usefixtures("starter", "clock")
CORRECTED = "Corrected the bill for “tokens” after a mistake in the rules: overage 600 → 0."


def free(name="requests"):
    return Limit.objects.get(name=name, plan__slug="free")


def opened(client, page):
    """A function that sends the form as it was at this moment, with some fields changed."""
    fields = Forms(client.get(f"{ADMIN}/{page}")).by_action[""]
    return lambda **changes: client.post(f"{ADMIN}/{page}", fields | changes, follow=True)


@pytest.fixture
def colleague(db):
    return logged_in(User.objects.create_superuser("kim"))


def test_an_edit_is_on_the_list_and_in_the_history_of_its_limit_and_its_plan(admin_client):
    submit(admin_client, f"limit/{free().pk}/change/", rate="90/m")
    line = "admin, in the admin Limit “requests” (Free) was changed. Rate: 60 a minute → 90 a minute"
    shown = {
        "revision/": True,
        f"limit/{free().pk}/history/": True,
        f"plan/{plan('free').pk}/history/": True,
        f"limit/{free('monthly').pk}/history/": False,
        f"plan/{plan('pro').pk}/history/": False,
    }
    assert {page: line in words(admin_client.get(f"{ADMIN}/{page}")) for page in shown} == shown
    page = words(admin_client.get(f"{ADMIN}/revision/{last_revision()}/change/"))
    assert "Free (0 customers): requests, 60 a minute → 90 a minute" in page


def test_login_rules_and_ban_rules_have_revisions_too(admin_client):
    confirm(
        admin_client, submit(admin_client, f"loginrule/{LoginRule.objects.first().pk}/change/", lockout="5m")
    )
    confirm(admin_client, submit(admin_client, "banrule/add/", name="scanners", on="404", rate="9/m"))
    page = words(admin_client.get(f"{ADMIN}/revision/"))
    assert "First lock: 1 minute → 5 minutes" in page
    assert "Ban rule “scanners” was added. Errors that count: 404; Errors before a ban: 9 a minute" in page
    confirm(admin_client, admin_client.post(f"{ADMIN}/revision/{last_revision()}/undo/"))
    assert not BanRule.objects.exists()


def test_saving_a_form_as_it_stands_makes_none(admin_client):
    number = last_revision()
    for page in (f"limit/{free().pk}", f"plan/{plan('free').pk}", f"endpoint/{free().endpoint_id}"):
        assert "successfully" in words(submit(admin_client, f"{page}/change/"))
    assert last_revision() == number


def test_an_undo_asks_first_and_a_double_click_makes_it_once(admin_client):
    edit(free(), rate="6/m")
    number = last_revision()
    asking = admin_client.post(f"{ADMIN}/revision/{number}/undo/")
    assert "Rate: 6 a minute → 60 a minute" in words(asking)
    assert (free().rate, last_revision()) == ("6/m", number)
    for _ in range(2):
        confirm(admin_client, asking)
    assert (free().rate, last_revision()) == ("60/m", number + 1)


def test_a_confirmation_does_not_cover_a_later_change(admin_client):
    good = last_revision()
    edit(free(), rate="6/m")
    asking = admin_client.post(f"{ADMIN}/revision/{good}/restore/")
    edit(plan("pro"), name="Professional")
    assert "Professional → Pro" in words(again := confirm(admin_client, asking))
    assert is_asking(again)


def test_correcting_the_bill_names_the_customers_and_takes_its_own_permission(admin_client):
    row = limit("1000/month", "tokens", mode="soft", counts="charges")
    edit(row, rate="100/month")
    url = f"{ADMIN}/revision/{last_revision()}/undo/"
    charge(Subject("org:1", label="Acme"), "tokens", 700)
    staff = User.objects.create_user("staff", is_staff=True)
    staff.user_permissions.set(Permission.objects.filter(codename__in=["view_revision", "restore_revision"]))
    assert logged_in(staff).post(url, {"correct_usage": "on"}).status_code == 403
    asking = admin_client.post(url, {"correct_usage": "on"})
    assert "Among them: Acme (overage 600 → 0)" in words(asking)
    assert [each.overage for each in history()] == [600]
    confirm(admin_client, asking)
    assert [each.overage for each in history()] == [0]
    assert "Acme" not in str(list(Revision.objects.values()))


def test_a_bill_that_is_corrected_after_the_undo_is_in_changes_and_in_the_customers_history(admin_client):
    edit(limit("1000/month", "tokens", mode="soft", counts="charges"), rate="100/month")
    url = f"{ADMIN}/revision/{last_revision()}/undo/"
    charge("org:1", "tokens", 700)
    for form in ({}, {"correct_usage": "on"}):
        confirm(admin_client, admin_client.post(url, form))
    line = "The bill for “tokens” changes for 1 customer: overage 600 → 0."
    assert line in words(admin_client.get(f"{ADMIN}/revision/"))
    assert line in command("revisions")
    assert CORRECTED in words(admin_client.get(customer_url("org:1", "history")))


def test_a_bill_that_a_command_corrects_is_in_that_customers_history_alone(admin_client):
    edit(limit("1000/month", "tokens", mode="soft", counts="charges"), rate="100/month")
    charge("org:1", "tokens", 700)
    charge("org:2", "tokens", 70)
    mistake = str(last_revision())
    command("undo", mistake, "--correct-usage", "--dry-run")
    assert "Corrected" not in words(admin_client.get(customer_url("org:1", "history")))
    command("undo", mistake, "--correct-usage")
    assert CORRECTED in words(admin_client.get(customer_url("org:1", "history")))
    assert "Corrected" not in words(admin_client.get(customer_url("org:2", "history")))


@pytest.mark.parametrize("form", [{}, {"correct_usage": "on"}])
def test_no_to_an_undo_leads_back_to_the_change_with_its_tick(admin_client, form):
    edit(limit("1000/month", "tokens"), rate="100/month")
    question = admin_client.post(f"{ADMIN}/revision/{last_revision()}/undo/", form)
    page = admin_client.get(question.context["back"]).content.decode()
    assert f'name="correct_usage"{" checked" * bool(form)}>' in page


def test_undoing_a_change_of_period_says_that_the_earlier_use_returns(admin_client):
    row = limit("1000/month", "tokens", counts="charges")
    charge("org:1", "tokens", 700)
    asking = submit(admin_client, f"limit/{row.pk}/change/", rate="1000/day", algorithm="quota")
    assert "starts again from 0" in words(asking)
    confirm(admin_client, asking)
    charge("org:1", "tokens", 5)
    asking = admin_client.post(f"{ADMIN}/revision/{last_revision()}/undo/")
    assert "in the present period counts again" in words(asking)
    assert "from 0" not in words(asking)
    confirm(admin_client, asking)
    assert {each.name: each.used for each in usage("org:1")}["tokens"] == 700


def test_undoing_a_change_to_a_deleted_limit_names_the_deletion(admin_client):
    edit(free(), rate="6/m")
    number = last_revision()
    free().delete()
    told = words(admin_client.post(f"{ADMIN}/revision/{number}/undo/", follow=True))
    assert f"has been deleted since. To bring it back, undo change {number + 1} first." in told


def test_a_form_does_not_overwrite_a_colleagues_rate(admin_client, colleague):
    save = opened(admin_client, f"limit/{free().pk}/change/")
    submit(colleague, f"limit/{free().pk}/change/", rate="90/m")
    told = words(save(message="Hello"))
    assert "kim, in the admin Limit “requests” (Free) was changed. Rate: 60 a minute → 90 a minute" in told
    assert "successfully" not in told
    assert (free().rate, free().message) == ("90/m", "")


def test_nor_bring_back_a_deleted_row(admin_client):
    save = opened(admin_client, f"limit/{free().pk}/change/")
    free().delete()
    assert "Limit “requests” (Free) was deleted" in words(save(name="starter"))


def test_nor_overwrite_an_update_or_a_position(admin_client):
    save = opened(admin_client, f"limit/{free().pk}/change/")
    sort = opened(admin_client, f"plan/{plan('pro').pk}/change/")
    Limit.objects.filter(pk=free().pk).update(rate="90/m")
    edit(plan("pro"), position=99)
    assert "Nothing has been saved" in words(save(message="Hello"))
    assert "Nothing has been saved" in words(sort(position="1"))
    assert (free().rate, Plan.objects.last().slug) == ("90/m", "pro")


def test_an_edit_elsewhere_and_a_double_click_are_in_nobodys_way(admin_client):
    save = opened(admin_client, f"plan/{plan('free').pk}/change/")
    edit(Limit.objects.get(name="requests", plan__slug="free"), rate="2000/m")
    for _ in range(2):
        assert "successfully" in words(save(name="Starter"))


def test_the_list_is_paged_and_its_queries_do_not_grow(admin_client):
    def queries():
        with CaptureQueriesContext(connection) as made:
            admin_client.get(f"{ADMIN}/revision/")
        return len(made)

    _, before, row = queries(), queries(), free()
    for amount in range(30):
        edit(row, rate=f"{amount}/m")
    assert [queries(), queries()][1] == before
    first = admin_client.get(f"{ADMIN}/revision/").context
    second = admin_client.get(f"{ADMIN}/revision/?before={first['older']}").context
    numbers = [each["revision"].pk for each in first["revisions"] + second["revisions"]]
    assert numbers == list(range(last_revision(), 0, -1))
