"""The testing helpers as pytest fixtures. pytest loads this by itself, before Django is set up."""

import sys
from collections.abc import Iterator
from typing import Any

import pytest

import django_ratelimit_plans


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup() -> None:
    # The module has been imported only if this project has the app installed.
    if isolation := sys.modules.get("django_ratelimit_plans.isolation"):
        isolation.begin_test()


@pytest.fixture
def ratelimit_reset() -> Any:
    """Clears counters, locks and cached rules, and gives a function that does so again."""
    django_ratelimit_plans.testing.reset()
    return django_ratelimit_plans.testing.reset


@pytest.fixture
def ratelimit_disabled() -> Iterator[None]:
    """Turns limits and login protection off."""
    with django_ratelimit_plans.testing.disabled():
        yield


@pytest.fixture
def ratelimit_clock() -> Iterator[Any]:
    """Freezes the limiter's time. Move it with advance(seconds)."""
    with django_ratelimit_plans.testing.clock() as clock:
        yield clock
