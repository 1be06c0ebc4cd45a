import pytest
from rest_framework_api_key.models import APIKey

from django_ratelimit_plans import set_plan
from tests.shortcuts import limit, passed

pytestmark = pytest.mark.usefixtures("store", "clock")


def test_made_up_api_keys_earn_no_fresh_counter(client, configure, path):
    configure(SUBJECT="django_ratelimit_plans.contrib.api_key.subject")
    limit("1/m", of="anonymous")
    limit("3/m", of="pro")
    key, secret = APIKey.objects.create_key(name="partner")
    set_plan(f"key:{key.prefix}", "pro")
    assert (
        sum(passed(client, path, 1, headers={"Authorization": f"Api-Key {key.prefix}.{n}"}) for n in range(5))
        == 1
    )
    assert passed(client, path, 5, headers={"Authorization": f"Api-Key {secret}"}) == 3
