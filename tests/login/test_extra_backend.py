"""With our backend beside a project's only one, Django behaves as it did with that one alone."""

import sys

import pytest
from django.contrib.auth import BACKEND_SESSION_KEY, authenticate, login
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator
from django.contrib.auth.views import PasswordResetConfirmView
from django.contrib.sessions.backends.db import SessionStore
from django.urls import path
from django.utils.http import urlsafe_base64_encode

from tests.project.settings import AUTHENTICATION_BACKENDS

OURS, MODEL, _ = AUTHENTICATION_BACKENDS
urlpatterns = [
    path("reset/<uidb64>/<token>/", PasswordResetConfirmView.as_view(post_reset_login=True, success_url="/"))
]


class Annotated(ModelBackend):
    if sys.version_info >= (3, 14):

        def authenticate(self, request: OnlyForTypeCheckers, **credentials):  # noqa: F821
            return super().authenticate(request, **credentials)


@pytest.fixture
def one_backend(settings):
    settings.AUTHENTICATION_BACKENDS = [OURS, MODEL]


@pytest.fixture
def signing_up(rf):
    request = rf.post("/")
    request.session = SessionStore()
    return request


def test_a_new_user_is_logged_in_without_naming_a_backend(one_backend, sam, signing_up):
    login(signing_up, sam)
    assert signing_up.session[BACKEND_SESSION_KEY] == MODEL


def test_with_two_of_the_projects_own_django_still_asks_which(sam, signing_up):
    with pytest.raises(ValueError, match="multiple authentication backends"):
        login(signing_up, sam)


@pytest.mark.urls(__name__)
def test_a_password_reset_logs_in(one_backend, sam, client):
    link = f"/reset/{urlsafe_base64_encode(str(sam.pk).encode())}/{default_token_generator.make_token(sam)}/"
    client.post(client.get(link).url, {"new_password1": "another", "new_password2": "another"})
    assert client.session[BACKEND_SESSION_KEY] == MODEL


def test_with_perm_needs_no_backend(one_backend, sam, admin_user):
    assert list(User.objects.with_perm("auth.add_user")) == [admin_user]


def test_a_user_names_the_backend_that_checked_the_password(sam):
    assert authenticate(username="sam", password="right").backend == MODEL


@pytest.mark.skipif(sys.version_info < (3, 14), reason="Only Python 3.14 evaluates annotations lazily.")
def test_a_backend_may_be_annotated_with_a_name_that_is_never_imported(sam, settings):
    settings.AUTHENTICATION_BACKENDS = [OURS, f"{__name__}.Annotated"]
    assert authenticate(username="sam", password="right") == sam
