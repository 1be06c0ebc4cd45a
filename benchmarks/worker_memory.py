"""Whether a worker's memory levels off, as ever more customers call. It takes about 15 minutes."""

import gc
import resource
from pathlib import Path

from .timing import requests, set_up, table, verdict

set_up()

from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Endpoint, Limit

from .contenders import our_middleware

AT_ONCE = 1000


def resident_megabytes():
    writer.stop()
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


# A new customer's first use of a quota takes many queries, so only a tenth of them meet one.
Limit.objects.create(
    name="requests", endpoint=Endpoint.objects.create(slug="api", paths="/api/*"), rate="60/m"
)
sold = Endpoint.objects.create(slug="sold", paths="/api/sold/")
Limit.objects.create(name="monthly", endpoint=sold, rate="10000/month")
handler, sizes = our_middleware(), {0: resident_megabytes()}
for first in range(0, 500_000, AT_ONCE):
    path = "/api/items/" if first % (10 * AT_ONCE) else "/api/sold/"
    batch = requests(path, AT_ONCE, signed_in=True, count=AT_ONCE, first=first)
    assert {handler(request).status_code for request in batch} == {200}
    if first + AT_ONCE in (50_000, 100_000, 250_000, 500_000):
        sizes[first + AT_ONCE] = resident_megabytes()
table(["Customers", "Resident MB"], *([f"{count:,}", f"{size:.0f}"] for count, size in sizes.items()))
table(["Case", "Ratio", "Target", ""], verdict("500,000 / 50,000", sizes[500_000] / sizes[50_000], 1.2))
