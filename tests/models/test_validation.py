import pytest
from django.core.exceptions import ValidationError

from tests.shortcuts import endpoint, limit

pytestmark = pytest.mark.usefixtures("db", "clock")


@pytest.mark.parametrize("paths", ["api/*", r"^/api/.*$", "/api/<int:pk>/", "/a/, /b/", "/search?q=1"])
def test_what_is_not_a_glob_is_refused(paths):
    with pytest.raises(ValidationError, match="is not a path"):
        endpoint("bad", paths)


@pytest.mark.parametrize(
    ("fields", "blamed"),
    [
        ({"rate": "5/banana"}, "rate"),
        ({"per": "os.system"}, "per"),
        ({"burst": 5}, "burst"),
        ({"rate": "5/month", "algorithm": "fixed_window"}, "algorithm"),
        ({"refund_on": "oops"}, "refund_on"),
        ({"name": "taken"}, "name"),
        ({"name": "taken", "of": "pro", "per": "ip"}, "per"),
    ],
)
def test_a_bad_limit_is_refused_at_its_field(fields, blamed):
    limit("1/m", "taken")
    with pytest.raises(ValidationError) as caught:
        limit(**{"rate": "1/m", **fields})
    assert list(caught.value.message_dict) == [blamed]
