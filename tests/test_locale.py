import pytest

from tests.shortcuts import limit

pytestmark = pytest.mark.usefixtures("db", "clock")


def test_korean(client, admin_client):
    limit("0/m")
    assert "요청" in client.get("/api/plain/", headers={"Accept-Language": "ko"}).json()["message"]
    assert "request" in client.get("/api/plain/", headers={"Accept-Language": "en"}).json()["message"]
    assert "요금제" in admin_client.get("/admin/", headers={"Accept-Language": "ko"}).text
