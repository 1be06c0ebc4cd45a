"""Settings for the suite, and for the sites that it starts, which add theirs through TEST_SETTINGS."""

import json
import os

DEBUG = False
SECRET_KEY = "only-for-tests-" * 4
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "tests.project.urls"
STATIC_URL = "/static/"
TIME_ZONE = "UTC"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "allauth",
    "allauth.account",
    "allauth.headless",
    "captcha",
    "django_otp",
    "django_otp.plugins.otp_totp",
    "rest_framework",
    "rest_framework.authtoken",
    "rest_framework_api_key",
    "django_ratelimit_plans",
]
MIDDLEWARE = [
    "tests.project.hooks.marking",
    "corsheaders.middleware.CorsMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "django_ratelimit_plans.middleware.RateLimitMiddleware",
]
AUTHENTICATION_BACKENDS = [
    "django_ratelimit_plans.backends.LoginProtectionBackend",
    "django.contrib.auth.backends.ModelBackend",
    "allauth.account.auth_backends.AuthenticationBackend",
]
REST_FRAMEWORK = {
    "DEFAULT_THROTTLE_CLASSES": ["django_ratelimit_plans.throttling.PlanThrottle"],
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "rest_framework.authentication.TokenAuthentication",
        "rest_framework_simplejwt.authentication.JWTAuthentication",
        "rest_framework.authentication.BasicAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
}
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
ACCOUNT_LOGIN_METHODS = {"username", "email"}
ACCOUNT_RATE_LIMITS = {"login_failed": None, "login": None}
ACCOUNT_EMAIL_VERIFICATION = "none"
CORS_ALLOW_ALL_ORIGINS = True
RATELIMIT_PLANS = {"SINGLE_PROCESS": True, "STORE_TIMEOUT": 10}  # a busy machine is no outage

_SQLITE = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": ":memory:",
    "OPTIONS": {"init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF"},
}
_MYSQL = {"ENGINE": "django.db.backends.mysql", "NAME": "mysql", "USER": "root", "HOST": "127.0.0.1"}
# conftest.py names SQLite's files, or starts the server and fills in its port.
DATABASES = {
    "default": {
        "sqlite": _SQLITE,
        "postgresql": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "postgres",
            "USER": "postgres",
            "HOST": "127.0.0.1",
        },
        **dict.fromkeys(("mariadb", "mysql"), _MYSQL),
    }[os.environ.get("TEST_DATABASE", "sqlite")],
    "other": {**_SQLITE, "TEST": {"DEPENDENCIES": []}},
}

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
