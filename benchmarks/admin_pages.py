"""Each admin page on PostgreSQL, with 1,000 violations and with 1,000,000 and 10,000 revisions in turn."""

import os
from statistics import median
from time import perf_counter

from tests.servers import PostgreSQL
from tests.sites import Site

from .timing import table, verdict

SET_UP = """
from django.contrib.auth.models import User
from django.db import connection
from django_ratelimit_plans.rules.applying import add_starter_rules
add_starter_rules()
User.objects.create_superuser("admin", password="admin")
Limit.objects.create(pk=99, name="requests", rate="9/m", endpoint=Endpoint.objects.get(), mode="shadow")
Limit.objects.update(shadow_since=None)  # so that its report is of the shadow rows that are filled in
connection.cursor().execute({sql!r})
connection.cursor().execute("VACUUM ANALYZE")
"""
# Thirty days of refusals, spread over as many customers as have assignments.
FILL = """
INSERT INTO auth_user (id, username, email, password, first_name, last_name,
  is_superuser, is_staff, is_active, date_joined)
SELECT n + 1, 'user' || n, 'user' || n || '@example.com', '', '', '', false, false, true, now()
FROM generate_series(1, 1000) n;
INSERT INTO @assignment (subject, plan_id) SELECT 'user:' || n + 1, 3 FROM generate_series(1, {customers}) n;
INSERT INTO @violation (limit_name, endpoint, key_hash, subject, label, plan, address, method, route,
  minute, first_seen, last_seen, count, shadow, state, reviewer, note, resolver_plan)
SELECT 'requests', 'default', n, 'user:' || who + 1, 'user' || who, 'pro', '10.0.0.' || n % 250,
  'GET', '/api/', at, at, at, 1 + n % 50, n % 10 = 0, 'new', '', '', ''
FROM generate_series(1, {rows}) n, LATERAL (SELECT 1 + n::bigint * 7919 % {customers} AS who,
  date_trunc('minute', now() - interval '30 days' * (1 - n::float / {rows})) AS at) made;
INSERT INTO @tally (kind, span, start, value, shadow, label, count)
SELECT kind, span, date_trunc(span, minute), value, shadow, max(label), sum(count)
FROM @violation, unnest(ARRAY['minute', 'hour', 'day', 'month']) span,
  LATERAL (VALUES ('limit', limit_name), ('endpoint', endpoint), ('subject', subject)) kinds (kind, value)
GROUP BY 1, 2, 3, 4, 5;
INSERT INTO @knownsubject (subject, label, resolver_plan, counted_as, seen_at, own_at)
SELECT 'user:' || n + 1, 'user' || n, '', '', 1000 * extract(epoch FROM now()) - n, 0
FROM generate_series(1, {customers}) n;
INSERT INTO @usageaccount (tag, limit_key, subject, share, share_until)
SELECT n, 'monthly', 'user:' || n + 1, n % 1000 / 1000.0, 4e12 FROM generate_series(1, {customers}) n;
INSERT INTO @revision (number, at, source, author, impact, corrects_usage)
SELECT n + 100, 1e12 + n, 'admin', 'admin', '[]', false FROM generate_series(1, {revisions}) n;
INSERT INTO @rulechange (revision_id, kind, row_id, before, after, titles, is_current)
SELECT n + 100, kind, row_id, after || '{{"rate": "1/m"}}', after, titles, false
FROM generate_series(1, {revisions}) n JOIN @rulechange ON kind = 'limits' AND row_id = 1 + n % 8;
""".replace(" @", " django_ratelimit_plans_")
PAGES = [
    *(f"overview/?range={span}" for span in ("hour", "day", "month")),
    "customer/",
    *(f"customer/?order={order}" for order in ("name", "plan", "quota", "refusals")),
    "customer/?plan=pro&percent=80&refused=on",
    "customer/?q=user1+example",
    "customer/user:8/change/",
    "explain/?path=/api/drf/&subject=user7",
    "plan/",
    "plan/3/change/",
    "plan/3/delete/",
    "limit/99/shadow/",
    "plan/3/history/",
    "limit/3/history/",
    "revision/",
    "revision/110/change/",
    "lockout/",
    "assignment/",
    "assignment/?q=user7",
    "violation/",
    "violation/?q=user7@example.com",
    "violation/?state__exact=reviewed",
    "violation/?shadow__exact=1&limit=requests&hours=168",
    "violation/500/change/",
]
LOG_IN = """
from django.contrib.auth.models import User
from django.test import Client
client = Client()
client.force_login(User.objects.get(username="admin"))
print("sessionid=" + client.cookies["sessionid"].value)
"""


def filled(server, rows, customers):
    caches = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": os.environ["REDIS_URL"]}}
    site = Site("-t", 120, database={**server.settings, "CONN_MAX_AGE": None}, CACHES=caches)
    site.manage("migrate")
    site.shell(SET_UP.format(sql=FILL.format(rows=rows, customers=customers, revisions=max(rows // 100, 30))))
    site.cookie = site.shell(LOG_IN)
    return site


def time_of(site, page):
    began = perf_counter()
    assert site.get(f"/admin/django_ratelimit_plans/{page}", Cookie=site.cookie).status == 200, page
    return (perf_counter() - began) * 1000


with (
    PostgreSQL() as one,
    PostgreSQL() as two,
    filled(one, 1000, 1000) as small,
    filled(two, 1_000_000, 100_000) as large,
):
    rows = []
    for page in PAGES:
        few, many = map(
            median, zip(*[(time_of(small, page), time_of(large, page)) for _ in range(9)], strict=True)
        )
        rows.append([f"`{page}`", f"{few:.0f}", f"{many:.0f}", *verdict("", many / few, 3)[1:]])
    table(["Page", "ms at 1,000", "ms at 1,000,000", "Ratio", "Target", ""], *rows)
