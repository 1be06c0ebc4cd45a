"""What two tags cost a charge, on Redis and PostgreSQL. It counts the writer's processor time too."""

import random
import time
from statistics import median

from django.conf import settings

from tests.servers import PostgreSQL

from .timing import set_up, table, verdict

ROUNDS, CALLS = 15, 1500
# How many customers share a round's calls. Each of the busy ones uses every combination of the tags.
CUSTOMERS = {"20 busy customers": 20, "1,500 who each call once": CALLS}
TAGS = [
    {"model": model, "region": region} for model in ("large", "medium", "small") for region in ("eu", "us")
]


def processor_time(subjects, is_tagged, dice):
    from django_ratelimit_plans import charge
    from django_ratelimit_plans.db.writer import writer

    calls = [
        (subjects[each % len(subjects)], dice.choice(TAGS) if is_tagged else None) for each in range(CALLS)
    ]
    began = time.process_time()
    for subject, tags in calls:
        charge(subject, "tokens", 1, tags=tags)
    writer.stop()
    return (time.process_time() - began) / CALLS * 1e6


def main():
    from django_ratelimit_plans import breakdown
    from django_ratelimit_plans.models import Endpoint, Limit

    endpoint = Endpoint.objects.create(slug="default", paths="/api/*")
    Limit.objects.create(name="tokens", endpoint=endpoint, rate="1000000/month", counts="charges")
    rows, dice = [], random.Random(1)
    for case, count in CUSTOMERS.items():
        times = {False: [], True: []}
        for _ in range(ROUNDS):
            for is_tagged in dice.sample(list(times), 2):
                subjects = [f"org:{count}-{is_tagged}-{number}" for number in range(count)]
                times[is_tagged].append(processor_time(subjects, is_tagged, dice))
        tagged_rows = breakdown(f"org:{count}-True-0", "tokens", "model")
        assert sum(row.used for row in tagged_rows if row.group["model"]) == ROUNDS * CALLS // count
        plain, tagged = map(median, times.values())
        rows.append(verdict(f"Two tags / none, {case} ({tagged:.0f} / {plain:.0f} µs)", tagged / plain, 1.25))
    table(["Case", "Ratio", "Target", ""], *rows)


with PostgreSQL() as server:
    settings.DATABASES = {"default": {**server.settings, "CONN_MAX_AGE": None}}
    set_up()
    main()
