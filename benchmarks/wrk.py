"""Loading a real server on loopback with wrk."""

import os
import re
import subprocess

from tests.sites import Site

MILLISECONDS = {"us": 0.001, "ms": 1, "s": 1000}


class BenchSite(Site):
    def __init__(self, options, middleware):
        super().__init__(*options)
        self.env = {**os.environ, "PYTHONPATH": self.env["PYTHONPATH"], "BENCH_MIDDLEWARE": middleware}


def wrk(url, *options, seconds=2):
    """Requests a second, and the 99th percentile in milliseconds."""
    command = ["wrk", "-t1", "-c8", f"-d{seconds}s", "--latency", *options, url]
    output = subprocess.check_output(command, text=True)
    assert "Non-2xx" not in output, output
    value, unit = re.search(r"99%\s+([\d.]+)(\w+)", output).groups()
    return float(re.search(r"Requests/sec:\s+(\S+)", output)[1]), float(value) * MILLISECONDS[unit]
