import pytest
from django.test import Client

from tests.shortcuts import limit, passed, statuses

pytestmark = pytest.mark.usefixtures("store", "clock")


@pytest.mark.parametrize(
    "algorithm", ["sliding_window", "fixed_window", "sliding_log", "token_bucket", "quota"]
)
def test_refund_on(path, algorithm):
    limit("2/d", refund_on="5xx, 404", algorithm=algorithm)
    client = Client(raise_request_exception=False)
    assert [client.get(f"{path}?{what}").status_code for what in ("status=503", "raise", "status=404")] == [
        503,
        500,
        404,
    ]
    assert statuses(client, f"{path}?status=400", 3) == [400, 400, 429]


def test_a_slot_is_held_until_the_stream_ends_and_freed_when_a_view_fails(path):
    limit("2/60s", algorithm="concurrency")
    client = Client(raise_request_exception=False)
    assert statuses(client, f"{path}?raise", 3) + statuses(client, path, 3) == [500] * 3 + [200] * 3
    streams = [client.get(f"{path}?stream=2") for _ in range(2)]
    assert client.get(path)["Retry-After"] == "1"
    streams[0].getvalue()
    assert passed(client, path, 2) == 2
    streams[1].getvalue()


def test_a_lease_ends_unless_its_stream_is_flowing(client, clock, path):
    limit("1/60s", algorithm="concurrency")
    chunks = iter(client.get(f"{path}?stream=9"))
    next(chunks)
    for _ in range(4):
        clock.advance(40)
        next(chunks)
        assert not passed(client, path, 1)
    clock.advance(60)
    assert passed(client, path, 1)
    list(chunks)
