import pytest

from django_ratelimit_plans import stores
from django_ratelimit_plans.core.bounded import BoundedDict
from tests.shortcuts import limit, passed

pytestmark = pytest.mark.usefixtures("db", "clock")


def test_new_keys_do_not_wash_a_login_lock_out_of_memory(client, monkeypatch):
    for table in ("_counters", "_failures", "_locks"):
        monkeypatch.setattr(stores.get_store(), table, BoundedDict(20))

    def guess(name, address):
        return client.post(
            "/password/", {"username": name, "password": "no"}, REMOTE_ADDR=address
        ).status_code

    limit("9/m")
    assert [guess("sam", "192.0.2.1") for _ in range(6)][-1] == 429
    for number in range(50):
        guess(f"name{number}", f"10.0.0.{number}")
        passed(client, "/api/plain/", 1, REMOTE_ADDR=f"10.0.0.{number}")
    assert len(stores.get_store()._counters) == len(stores.get_store()._failures) == 20
    assert guess("sam", "192.0.2.1") == 429
