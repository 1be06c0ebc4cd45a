import json
import os

SECRET_KEY = "only-for-the-benchmark"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "benchmarks.urls"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django_ratelimit_plans"]
MIDDLEWARE = os.environ.get("BENCH_MIDDLEWARE", "").split()
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": f"{os.environ['BENCH_DIRECTORY']}/db.sqlite3",
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA synchronous=OFF"},
    }
}
if "BENCH_DATABASE" in os.environ:
    DATABASES = {"default": json.loads(os.environ["BENCH_DATABASE"])}
CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": os.environ["REDIS_URL"]}}
RATELIMIT_PLANS = {"STORE_TIMEOUT": 5}  # a stall must not send us to the quicker count in memory

# django-smart-ratelimit
RATELIMIT_BACKEND = "redis"
RATELIMIT_REDIS = {"url": os.environ["REDIS_URL"]}
