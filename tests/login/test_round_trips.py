import pytest
from django.test import Client

from tests.shortcuts import attempt, fail

pytestmark = pytest.mark.usefixtures("sam", "clock")


@pytest.mark.parametrize("typos", [0, 2])
@pytest.mark.parametrize("known_by", ["nothing", "address", "cookie"])
def test_a_successful_login_makes_three_calls(redis, known_by, typos):
    laptop = Client()
    attempt("right", ip="192.0.2.1" if known_by == "address" else "192.0.2.9", client=laptop)
    fail(typos)
    client, responses = laptop if known_by == "cookie" else Client(), []
    commands = redis.commands_during(lambda: responses.append(attempt("right", client=client)))
    assert responses[0].status_code == 200
    assert commands == ["EVALSHA"] * 3
