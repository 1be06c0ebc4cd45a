import pytest

from django_ratelimit_plans.signals import quota_threshold


@pytest.fixture
def thresholds():
    """The percent and the use of each quota_threshold that is sent."""
    heard = []

    def listen(percent, used, **kwargs):
        heard.append((percent, used))

    quota_threshold.connect(listen)
    yield heard
    quota_threshold.disconnect(listen)
