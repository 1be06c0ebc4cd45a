"""New projects that follow the README, beside other people's packages."""

import sys
from textwrap import dedent

import pytest

from tests.new_projects import run, start_project
from tests.servers import PostgreSQL

pytestmark = pytest.mark.slow

SENTRY = """
import sentry_sdk
from sentry_sdk.integrations.django import DjangoIntegration
sentry_sdk.init(integrations=[DjangoIntegration(middleware_spans=True)])  # with no DSN it sends nothing
"""


def test_an_old_sentry_under_asgi(tmp_path):
    manage = start_project(sys.executable, tmp_path / "site", before=SENTRY + 'ALLOWED_HOSTS = ["*"]\n')
    manage("migrate")
    visit = """
        import asyncio, django.test
        print(asyncio.run(django.test.AsyncClient().get("/admin/login/")).status_code)
    """
    assert manage("shell", "-v0", "-c", dedent(visit)) == "200\n"


def test_the_readmes_settings_keep_what_a_project_has(tmp_path):
    own = """
        INSTALLED_APPS, MIDDLEWARE = tuple(INSTALLED_APPS), tuple(MIDDLEWARE)
        AUTHENTICATION_BACKENDS = ("django.contrib.auth.backends.RemoteUserBackend",)
        REST_FRAMEWORK = {"PAGE_SIZE": 7}
        REST_FRAMEWORK["DEFAULT_THROTTLE_CLASSES"] = ("rest_framework.throttling.BaseThrottle",)
    """
    manage = start_project(sys.executable, tmp_path / "site", drf=True, before=dedent(own))
    settings = manage("diffsettings")
    for kept in ("LoginProtectionBackend", "RemoteUserBackend", "PAGE_SIZE", "BaseThrottle"):
        assert kept in settings
    assert "ModelBackend" not in settings
    manage("check")


OAUTH_URLS = """
from django.http import HttpResponse
from django.urls import include, path, re_path
from oauth2_provider.contrib.rest_framework import OAuth2Authentication
from oauth2_provider.decorators import protected_resource
from rest_framework.decorators import api_view, authentication_classes

ok = lambda request: HttpResponse()
urlpatterns = [
    path("o/", include("oauth2_provider.urls")),
    path("api/drf/", api_view()(authentication_classes([OAuth2Authentication])(ok))),
    re_path("api/plain/", protected_resource()(lambda request: HttpResponse())),
]
"""
OAUTH_TESTS = """
from django.contrib.auth.models import User
from django.test import TestCase, override_settings
from oauth2_provider.models import Application
from django_ratelimit_plans import set_plan, usage
from django_ratelimit_plans.models import Endpoint, Limit, Plan

@override_settings(RATELIMIT_PLANS={"SUBJECT": "django_ratelimit_plans.contrib.oauth2.subject"})
class Tests(TestCase):
    def setUp(self):
        self.limit = {"name": "a", "endpoint": Endpoint.objects.create(slug="default", paths="/api/*")}
        for name in ("one", "two", "app"):
            grant = "password" if name == "app" else "client-credentials"
            Application.objects.create(
                client_id=name, client_secret="s", client_type="confidential", authorization_grant_type=grant
            )

    def token(self, name, grant_type="client_credentials", **more):
        more.update(grant_type=grant_type, client_id=name, client_secret="s")
        return self.client.post("/o/token/", more)

    def passed(self, path, *who, **more):
        tokens = [self.token(*who, **more).json()["access_token"] for _ in range(4)]
        responses = [self.client.get(path, HTTP_AUTHORIZATION=f"Bearer {token}") for token in tokens]
        return [response.status_code for response in responses].count(200)

    def test_each_application_is_a_subject_with_a_plan(self):
        Limit.objects.create(rate="2/h", **self.limit)
        Limit.objects.create(rate="3/h", plan=Plan.objects.create(slug="pro"), **self.limit)
        set_plan("app:two", "pro")
        assert (self.passed("/api/drf/", "one"), self.passed("/api/plain/", "two")) == (2, 3)
        assert self.passed("/api/plain/", "one") == 0

    def test_a_users_token_is_that_user(self):
        sam = User.objects.create_user("sam", password="right")
        Limit.objects.create(rate="9/h", **self.limit)
        for path in ("/api/drf/", "/api/plain/"):
            self.passed(path, "app", "password", username="sam", password="right")
        assert usage(sam)[0].used == 8

    def test_a_made_up_token_is_its_address(self):
        Limit.objects.create(rate="9/h", **self.limit)
        assert self.client.get("/api/plain/", headers={"Authorization": "Bearer no"}).status_code == 403
        assert usage("127.0.0.1")[0].used == 1
        assert self.client.get("/api/plain/%3F%25", headers={"Authorization": "Bearer no"}).status_code == 403

    def test_the_password_grant_is_locked(self):
        guesses = [self.token("app", "password", username="sam", password=n) for n in range(6)]
        assert [response.status_code for response in guesses] == [400] * 5 + [429]
        assert guesses[5]["Retry-After"] == "60"

    @override_settings(RATELIMIT_PLANS={})
    def test_a_new_token_is_no_new_api_key(self):
        Limit.objects.create(rate="2/h", per="api_key", **self.limit)
        assert (self.passed("/api/drf/", "one"), self.passed("/api/drf/", "two")) == (2, 2)
"""


def test_django_oauth_toolkit(tmp_path):
    own = """
        INSTALLED_APPS += ["oauth2_provider"]
        PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    """
    start_project(sys.executable, site := tmp_path / "site", drf=True, before=dedent(own))
    (site / "mysite/urls.py").write_text(OAUTH_URLS)
    (site / "test_oauth.py").write_text(OAUTH_TESTS)
    assert "5 passed" in run(sys.executable, "-m", "pytest", "--ds=mysite.settings", cwd=site)


TENANT_SETTINGS = """
SHARED_APPS = INSTALLED_APPS = ["django_tenants", "customers", *INSTALLED_APPS]
TENANT_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"]
MIDDLEWARE = ["django_tenants.middleware.main.TenantMainMiddleware", *MIDDLEWARE]
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
DATABASES = {"default": {**%r, "ENGINE": "django_tenants.postgresql_backend"}}
TENANT_MODEL, TENANT_DOMAIN_MODEL, ALLOWED_HOSTS = "customers.Tenant", "customers.Domain", ["*"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
"""
TENANT_MODELS = """
from django_tenants.models import DomainMixin, TenantMixin
class Tenant(TenantMixin): pass
class Domain(DomainMixin): pass
"""
TENANT_VISITS = """
from asgiref.sync import async_to_sync
from django.contrib.auth import aauthenticate
from django.contrib.auth.models import User
from django.test import Client
from django_tenants.utils import schema_context
from customers.models import Domain, Tenant
from django_ratelimit_plans import set_plan, unlock, usage
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Violation

clients = {}
for name in ("public", "a", "b"):
    tenant = Tenant(schema_name=name)
    tenant.save(verbosity=0)
    Domain.objects.create(domain=name, tenant=tenant)
    with schema_context(name):
        user = User.objects.create_superuser("sam", password="right", pk=1)
        clients[name] = Client(HTTP_HOST=name)
        clients[name].force_login(user)
        if name == "a":
            set_plan(user, "pro")
passed = {name: [c.get("/api/").status_code for _ in range(70)].count(404) for name, c in clients.items()}
assert passed == {"public": 60, "a": 70, "b": 60}, passed
with schema_context("a"):
    assert usage("user:1") == usage("user@a:1") != usage("user@b:1")

def log_in(name, password):
    return Client(HTTP_HOST=name).post("/admin/login/", {"username": "sam", "password": password}).status_code

assert [log_in("a", "wrong") for _ in range(6)][4:] == [200, 429]
assert log_in("b", "right") == 302
with schema_context("b"):
    assert unlock("sam") == 0
with schema_context("a"):
    assert unlock("sam") == 1
    for _ in range(5):
        async_to_sync(aauthenticate)(username="sam", password="wrong")
    assert unlock("sam") == 1

writer.stop()
logged = set(Violation.objects.values_list("subject", "label"))
assert logged == {("user:1", "sam"), ("user@a:1", "sam"), ("user@b:1", "sam")}, logged
page = clients["public"].get("/admin/django_ratelimit_plans/customer/user@a:1/change/").text
assert "sam" in page and "1,000" in page
print("done")
"""


def test_django_tenants_keeps_users_and_logins_apart(tmp_path, running):
    manage = start_project(sys.executable, site := tmp_path / "site")
    manage("startapp", "customers")
    (site / "customers/models.py").write_text(TENANT_MODELS)
    settings = site / "mysite/settings.py"
    settings.write_text(settings.read_text() + TENANT_SETTINGS % running(PostgreSQL()).settings)
    manage("makemigrations")
    manage("migrate_schemas", "--shared")
    manage("ratelimit", "init")
    (site / "visits.py").write_text(TENANT_VISITS)
    assert manage("shell", "-v0", "-c", "import visits") == "done\n"

    settings.write_text(settings.read_text() + 'TENANT_APPS += ["django_ratelimit_plans"]')
    with pytest.raises(AssertionError, match=r"E011(.|\n)*SHARED_APPS only"):
        manage("check")
