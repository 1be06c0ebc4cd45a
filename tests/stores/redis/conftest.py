import pytest

pytest.register_assert_rewrite("tests.stores.redis.helpers")


@pytest.fixture(autouse=True)
def _no_cached_pools(monkeypatch):
    """Both packages keep a pool for each URL for ever, with the options of the first test to use it."""
    monkeypatch.setattr("django_redis.pool.ConnectionFactory._pools", {})
    monkeypatch.setattr("django_valkey.base_pool.BaseConnectionFactory._pools", {})
