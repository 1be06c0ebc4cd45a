import csv
from io import StringIO

import pytest
from django.contrib.admin.models import LogEntry

from django_ratelimit_plans.models import Violation
from tests.shortcuts import ADMIN, edit, limit, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


def test_violations_are_searched_reviewed_and_exported_safely(admin_client, sam, client, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.admin.insights.violations.BATCH_SIZE", 1)
    limit("0/m")
    edit(sam, username="=cmd|x")
    with_token(sam).get("/api/drf/")
    client.get("/api/drf/", REMOTE_ADDR="192.0.2.1")
    for query, count in [
        ({"q": "sam@example.com"}, 1),
        ({"q": "192.0.2.1"}, 1),
        ({"q": "requests"}, 2),
        ({"limit": "x"}, 0),
        ({"hours": 1}, 2),
    ]:
        assert admin_client.get(f"{ADMIN}/violation/", query).context["cl"].result_count == count
    everything = {"_selected_action": list(Violation.objects.values_list("pk", flat=True))}
    admin_client.post(f"{ADMIN}/violation/", {"action": "mark_ignored", **everything})
    assert set(Violation.objects.values_list("state", "reviewer")) == {("ignored", "admin")}
    first = Violation.objects.earliest("pk")
    admin_client.post(
        f"{ADMIN}/violation/{first.pk}/change/", {"state": "reviewed", "note": '@SUM(1)\n"x"', "count": 9}
    )
    export = admin_client.post(f"{ADMIN}/violation/", {"action": "export", **everything})
    rows = list(csv.DictReader(StringIO(export.getvalue().decode("utf-8-sig"))))
    assert [(row["label"], row["note"], row["count"]) for row in rows] == [
        ("", "", "1"),
        ("'=cmd|x", '\'@SUM(1)\n"x"', "1"),
    ]
    assert LogEntry.objects.count() == 4
