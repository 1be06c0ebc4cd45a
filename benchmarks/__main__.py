"""python -m benchmarks [PART ...]. docs/performance.md has the method."""

import os
import platform
import subprocess
import sys

from tests.servers import Redis

PARTS = [
    "exactness",
    "crowd",
    "calls",
    "billing",
    "years",
    "bans",
    "tags",
    "memory",
    "load",
    "shedding",
    "database",
    "database_size",
    "functions",
    "admin_pages",
    "export",
    "statements",
    "worker_memory",
]

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"There is no benchmark {unknown.pop()!r}. Choose from {', '.join(PARTS)}.")
with Redis() as redis:
    version = redis.client.info()["redis_version"]
    print(
        f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, Redis {version}"
    )
    env = {
        **os.environ,
        "REDIS_URL": redis.url,
        "BENCH_DIRECTORY": str(redis.directory),
        "DJANGO_SETTINGS_MODULE": "benchmarks.settings",
    }
    # A process each, since they need different settings.
    for part in sys.argv[1:] or PARTS:
        redis.client.flushall()
        (redis.directory / "db.sqlite3").unlink(missing_ok=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{part}"], env=env, check=True)
