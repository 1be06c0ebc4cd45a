"""The grid of plans, whose cells are edited in place."""

import pytest
from django.contrib.auth.models import Permission, User

from django_ratelimit_plans import charge, usage
from django_ratelimit_plans.models import Limit
from django_ratelimit_plans.rules.names import NamesByKey
from tests.shortcuts import ADMIN, edit, last_revision, limit, logged_in, plan

from .helpers import Forms, confirm, is_asking, submit, words

pytestmark = pytest.mark.usefixtures("starter", "clock")
GRID = f"{ADMIN}/plan/"


def box(name, slug):
    return f"{name}.{plan(slug).pk if slug else 'everyone'}"


def rates(name):
    return dict(Limit.objects.filter(name=name).values_list("plan__slug", "rate"))


def form_of(response):
    return Forms(response).by_action[""]


def test_several_cells_make_one_question_and_one_change_that_can_be_undone(admin_client):
    before, number = (rates("requests"), rates("monthly")), last_revision()
    typed = {
        box("requests", "free"): "30",
        box("requests", "pro"): "50/s",
        box("monthly", "pro"): "unlimited",
    }
    asking = submit(admin_client, "plan/", **typed)
    assert (rates("requests"), rates("monthly")) == before
    for _ in range(2):  # a double click
        confirm(admin_client, asking)
    assert rates("requests") == before[0] | {"free": "30/m", "pro": "50/s"}
    assert (rates("monthly")["pro"], last_revision()) == ("unlimited", number + 1)
    confirm(admin_client, admin_client.post(f"{ADMIN}/revision/{number + 1}/undo/"))
    assert (rates("requests"), rates("monthly")) == before


def test_a_cell_that_comes_from_everyones_limit_gets_a_copy_and_emptying_it_goes_back(admin_client):
    limit("100/month", "tokens", counts="charges", mode="soft", max_overage=5, message="Buy more.")
    submit(admin_client, "plan/", **{box("tokens", "pro"): "2k"})
    own = Limit.objects.values_list("mode", "max_overage", "message").get(name="tokens", plan__slug="pro")
    assert (rates("tokens"), own) == ({None: "100/month", "pro": "2k/month"}, ("soft", 5, "Buy more."))
    confirm(admin_client, submit(admin_client, "plan/", **{box("tokens", "pro"): ""}))
    assert rates("tokens") == {None: "100/month"}


def test_a_cell_with_no_limit_counts_as_the_others_do_but_takes_none_of_their_terms(admin_client):
    limit("100/d", "tokens", of="pro", algorithm="quota", per="user", mode="soft", message="Hello, Pro.")
    submit(admin_client, "plan/", **{box("tokens", "enterprise"): "900/d"})
    added = Limit.objects.values_list("algorithm", "per", "mode", "message").get(rate="900/d")
    assert added == ("quota", "user", "enforce", "")


def test_moving_everyones_limit_to_the_plans_keeps_its_former_names(admin_client):
    row = limit("100/month", "first", counts="charges")
    for name in ("tokens", "units"):
        edit(row, name=name)
    typed = {box("units", None): "", box("units", "free"): "100", box("units", "pro"): "900"}
    confirm(admin_client, submit(admin_client, "plan/", **typed))
    assert [each.former_names for each in Limit.objects.filter(name="units")] == ["tokens first"] * 2


def test_a_soft_quota_can_be_made_unlimited_for_one_plan(admin_client):
    limit("100/month", "tokens", mode="soft", max_overage=5, status=402, alert_at="50")
    confirm(admin_client, submit(admin_client, "plan/", **{box("tokens", "pro"): "Unlimited"}))
    assert rates("tokens")["pro"].lower() == "unlimited"
    assert "Only a quota" in words(submit(admin_client, "plan/", **{box("tokens", None): "unlimited"}))
    assert Limit.objects.get(name="tokens", plan=None).max_overage == 5


def test_saving_only_a_rate_renames_nothing():
    free, pro = (Limit.objects.get(name="requests", plan__slug=slug) for slug in ("free", "pro"))
    edit(free, name="calls")
    pro.rate = "5/m"  # this copy still has the old name
    pro.save(update_fields=["rate"])
    assert (rates("calls")["pro"], rates("requests")) == ("5/m", {})
    assert NamesByKey()["requests"] == "calls"


def test_saving_only_a_name_keeps_the_usage():
    row = limit("100/month", "tokens", counts="charges")
    charge("org:1", "tokens", 7)
    row.name = "units"
    row.save(update_fields=["name"])
    assert [each.used for each in usage("org:1") if each.name == "units"] == [7]


def test_one_faulty_cell_saves_none_and_keeps_what_was_typed(admin_client):
    before, typed = rates("requests"), {box("requests", "free"): "90/m", box("requests", "pro"): "<b>fast"}
    response = submit(admin_client, "plan/", **typed)
    assert "requests (Pro): “<b>fast” is not a rate" in words(response)
    assert (rates("requests"), typed.items() <= form_of(response).items()) == (before, True)


def test_a_colleagues_edit_is_kept_and_in_the_same_cell_is_pointed_out(admin_client):
    opened = form_of(admin_client.get(GRID))
    edit(Limit.objects.get(name="requests", plan__slug="pro"), rate="2000/m")
    admin_client.post(GRID, opened | {box("requests", "free"): "90/m"})
    told = admin_client.post(GRID, opened | {box("requests", "pro"): "3000/m"})
    assert "Somebody has made this “2000/m”" in words(told)
    assert (rates("requests")["free"], rates("requests")["pro"]) == ("90/m", "2000/m")
    admin_client.post(GRID, form_of(told))
    assert rates("requests")["pro"] == "3000/m"


def test_a_cell_whose_limit_has_been_renamed_is_not_dropped_in_silence(admin_client):
    opened = form_of(admin_client.get(GRID))
    edit(Limit.objects.filter(name="requests").first(), name="calls")
    assert "has no place now" in words(admin_client.post(GRID, opened | {box("requests", "pro"): "3000/m"}))


def test_no_leads_back_to_the_grid_as_it_was_typed(admin_client):
    asking = submit(admin_client, "plan/", **{box("requests", "free"): "5"})
    back = admin_client.post(GRID, form_of(asking) | {"_going_back": "yes"})
    assert (form_of(back)[box("requests", "free")], rates("requests")["free"]) == ("5", "60/m")
    assert is_asking(admin_client.post(GRID, form_of(back)))


@pytest.mark.parametrize(
    ("slug", "typed", "needs"), [(None, "9/m", "change"), ("pro", "9/m", "add"), (None, "", "delete")]
)
def test_each_kind_of_edit_takes_its_permission(slug, typed, needs):
    limit("5/m", "pace")
    staff = User.objects.create_user("staff", is_staff=True)
    every = {"view_plan", "add_limit", "change_limit", "delete_limit"}
    for codenames in (every - {f"{needs}_limit"}, every):
        staff.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client = logged_in(staff)
        form = {box("pace", slug): typed, f"was.{box('pace', slug)}": "" if slug else "5/m"}
        if is_asking(response := client.post(GRID, form)):
            confirm(client, response)
        assert (rates("pace") != {None: "5/m"}) == (codenames == every)


def test_a_large_grid_is_paged_so_that_django_accepts_its_form(admin_client, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.admin.rules.plans.MAX_CELLS", 4)
    assert box("requests", "pro") not in form_of(admin_client.get(GRID))
    submit(admin_client, "plan/?page=2", **{box("requests", "pro"): "2000"})
    assert rates("requests")["pro"] == "2000/m"
