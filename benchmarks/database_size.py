"""What a row takes on PostgreSQL, with its indexes, in the tables that grow with traffic."""

from tests.servers import PostgreSQL
from tests.sites import Site, rules_file

from .timing import table

ROWS = 20_000
TOKENS = {"name": "tokens", "rate": "9/month", "counts": "charges"}
# One customer's real rows, copied for as many customers.
MEASURE = f"""
from django.db import connection
from django_ratelimit_plans.core.text import digest
for model, changing in (
    (UsageAccount, ["tag", "subject"]), (KnownSubject, ["subject"]), (Violation, ["key_hash", "subject"]),
    (Tally, ["value"]), (UsageLine, []), (UsageGroup, []),
):
    first = model.objects.values(*(each.attname for each in model._meta.fields[1:] if not each.generated))[0]
    model.objects.bulk_create(
        [model(**first | {{name: digest(n) for name in changing}}) for n in range({ROWS})], 1000
    )
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_total_relation_size(%s)", [model._meta.db_table])
        print(model.__name__, cursor.fetchone()[0] // {ROWS})
"""

with PostgreSQL() as server:
    site = Site(database=server.settings, RATELIMIT_PLANS={"SUBJECT": "tests.project.hooks.named_in_header"})
    site.manage("migrate")
    site.apply(rules_file({"name": "monthly", "rate": "1/month"}, TOKENS))
    with site:
        site.tally("/api/plain/", 2, 1, X_Subject="org:123456")
        site.get("/api/plain/?charge=1&model=large", X_Subject="org:123457")
        site.stop()
        table(["Table", "Bytes a row"], *(line.split() for line in site.shell(MEASURE).splitlines()))
