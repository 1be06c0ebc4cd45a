"""What 50,000 live bans cost a request that is not banned."""

from datetime import timedelta

from .timing import race, set_up, table, verdict

set_up()

from django.utils import timezone

from django_ratelimit_plans.bans import gate as bans
from django_ratelimit_plans.models import Ban, BanRule

from .contenders import our_middleware, store_plan

COUNT = 50_000


def worker(known):
    """One process holds several workers' bans, so that they can take turns."""
    handler = our_middleware()

    def run(request):
        bans.active_bans.__dict__ = vars(known)
        return handler(request)

    known.poll(0)
    return run


def main():
    paths = {"a limited URL": store_plan([(100_000, 60)]), "a URL with no limit": "/none/"}
    rule = BanRule.objects.create(name="bad-tokens", on="401", rate="20/m")
    bans.MAX_AGE = 10**9  # or the one with no bans would read them
    none, many = bans.ActiveBans(), bans.ActiveBans()
    workers = {"none": worker(none)}
    until = timezone.now() + timedelta(hours=1)
    Ban.objects.bulk_create(
        Ban(rule=rule, subject=f"ip:172.16.{n >> 8}.{n & 255}", expires_at=until) for n in range(COUNT)
    )
    workers["many"] = worker(many)

    rows = []
    for title, path in paths.items():
        times = race(
            {name: (run, {"path": path, "signed_in": True}) for name, run in workers.items()}, whole=True
        )
        case = f"50,000 bans / none, {title} ({times['many']:.1f} / {times['none']:.1f} µs)"
        rows.append(verdict(case, times["many"] / times["none"], 1.1))
    assert (len(none), len(many)) == (0, COUNT)
    table(["Case", "Ratio", "Target", ""], *rows)


if __name__ == "__main__":
    main()
