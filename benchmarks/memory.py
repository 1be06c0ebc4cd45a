"""What a decision costs Redis: bytes for each client, and processor time."""

from .timing import client, requests, set_up, table, verdict

set_up()

from django_ratelimit_plans.core.specs import ALGORITHMS

from .contenders import PEERS, our_decorator

RATES, CLIENTS, EACH = [(1000, 86_400)], 500, 10
SHARED_KEYS = (b"rl:{news}", b"rl:{journal}", b"rl:{rules}")


def measure(handler):
    client.flushall()
    batch = requests(clients=CLIENTS, count=CLIENTS * EACH)
    before = client.info("cpu")
    for request in batch:
        handler(request)
    after = client.info("cpu")
    seconds = sum(after[name] - before[name] for name in ("used_cpu_sys", "used_cpu_user"))
    counters = [key for key in client.scan_iter() if not key.startswith(SHARED_KEYS)]
    size = sum(client.memory_usage(key, samples=0) or 0 for key in counters)
    return size / CLIENTS, seconds / len(batch) * 1e6


# A leaky bucket would sleep, and a concurrency counter is gone when its request ends.
kept = [name for name in ALGORITHMS if name not in ("leaky_bucket", "concurrency")]
ours = {f"ours, {name}": measure(our_decorator(RATES, name)) for name in kept}
found = ours | {name: measure(build(RATES)) for name, build in PEERS.items()}
table(
    [f"After {EACH} requests", "Bytes a client", "Redis µs a decision"],
    *([name, f"{size:.0f}", f"{time:.0f}"] for name, (size, time) in found.items()),
)
largest = max(size for name, (size, _) in ours.items() if "log" not in name)
table(["Case", "Bytes", "Target", ""], verdict("A counter, the log aside", largest, 112))
