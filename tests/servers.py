"""Real servers, each on a free loopback port with a directory of its own."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

ROOT = Path(__file__).parent.parent
_ports = iter(random.SystemRandom().sample(range(10_000, 32_000), 5000))


def find(program, package, *places):
    path = os.pathsep.join([*map(str, places), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(program, path=path) or missing(f"{program} is not installed: apt install {package}")


def missing(message):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(message)


def free_port():
    """A server binds it only later, so it comes from below the range that outgoing connections draw on."""
    for port in _ports:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("No port is free.")


def until(condition, seconds=20):
    """Waits for another process. Whatever is in this one uses the fake clock."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still not so after {seconds} s."
        time.sleep(0.02)
    return result


def in_parallel(job, count, threads=32):
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(job, range(count)))


class Server:
    user = None  # whom it runs as when the tests run as root
    env = None
    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port, self.process = free_port(), None
        self.directory = Path(tempfile.mkdtemp(prefix="rl-"))
        self.user = self.user if os.geteuid() == 0 else None
        self.directory.chmod(0o755)
        if self.user:
            shutil.chown(self.directory, self.user)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        with (self.directory / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*map(str, self.command())],
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=self.env,
                user=self.user,
            )
        until(lambda: self.process.poll() is not None or self.ready(), 60)
        assert self.process.poll() is None, self.log
        return self

    def ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self, how=None):
        if self.process and self.process.poll() is None:
            self.thaw()
            self.process.send_signal(how or self.stop_signal)
            self.wait_for_exit()

    def wait_for_exit(self):
        self.process.wait(60)

    def kill(self):
        self.stop(signal.SIGKILL)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WNOWAIT)  # a signal takes a moment

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def run(self, *command):
        done = subprocess.run(
            [*map(str, command)],
            capture_output=True,
            text=True,
            cwd=self.directory,
            env=self.env,
            user=self.user,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @property
    def log(self):
        return (self.directory / "log").read_text()


class Redis(Server):
    stop_signal = signal.SIGKILL

    def __init__(self, *lines, program=None, sentinel=False):
        self.program = program or find("redis-server", "redis-server (or brew install redis)")
        super().__init__()
        self.url, self.flags = f"redis://127.0.0.1:{self.port}/0", ["--sentinel"] * sentinel
        self.client = redis.Redis(port=self.port, protocol=2, retry=Retry(NoBackoff(), 0))
        lines = [f"port {self.port}", "bind 127.0.0.1", *['save ""'] * (not sentinel), *lines]
        (self.directory / "redis.conf").write_text("\n".join(lines) + "\n")

    def command(self):
        return [self.program, self.directory / "redis.conf", *self.flags]

    def commands_during(self, job):
        """The names of the commands that clients send while the job runs."""
        with self.client.monitor() as monitor:
            self.client.echo("start")
            job()
            self.client.echo("end")
            seen = []
            while (entry := monitor.next_command())["command"] != "ECHO end":
                seen += [entry["command"].split()[0]] * (entry["client_type"] != "lua")
        return seen[seen.index("ECHO") + 1 :]

    def caches(self, backend="django_redis.cache.RedisCache", **extra):
        return {"default": {"BACKEND": backend, "LOCATION": self.url, **extra}}


class PostgreSQL(Server):
    user = "postgres"
    stop_signal = signal.SIGINT

    def __init__(self, *options):
        self.options = options
        self.bin = Path(find("initdb", "postgresql", *Path("/usr/lib/postgresql").glob("*/bin"))).parent
        super().__init__()
        self.create()
        self.settings = {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "postgres",
            "USER": "postgres",
            "HOST": "127.0.0.1",
            "PORT": self.port,
        }

    def create(self):
        self.run(
            self.bin / "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"
        )

    def command(self):
        return [
            self.bin / "postgres",
            "-D",
            "data",
            "-p",
            self.port,
            "-h",
            "127.0.0.1",
            "-k",
            self.directory,
            "-F",
            *self.options,
        ]

    def ready(self):
        return subprocess.call([self.bin / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]) == 0


class PausedReplica(PostgreSQL):
    """A streaming replica of the server on that port. It applies nothing that is written after its start."""

    def __init__(self, primary_port):
        self.primary_port = primary_port
        super().__init__()

    def create(self):
        options = ["-D", "data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        self.run(self.bin / "pg_basebackup", *self.login(self.primary_port), *options)

    def start(self):
        super().start()
        self.ask("SELECT pg_wal_replay_pause()")
        until(lambda: self.ask("SELECT pg_get_wal_replay_pause_state()") == "paused")
        return self

    def ask(self, sql):
        return self.run(self.bin / "psql", *self.login(self.port), "-XAtc", sql).strip()

    def login(self, port):
        return ["-h", "127.0.0.1", "-p", port, "-U", "postgres"]


class PgBouncer(Server):
    """In transaction mode. It resets a session after each transaction, as if the next one got another."""

    user = "postgres"  # it refuses to run as root
    stop_signal = signal.SIGKILL

    def __init__(self, server_port, *lines):
        self.program = find("pgbouncer", "pgbouncer")
        super().__init__()
        (self.directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server_port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_reset_query_always = 1\n" + "\n".join(lines)
        )

    def command(self):
        return [self.program, "pgbouncer.ini"]


class MariaDB(Server):
    user = "mysql"

    def __init__(self):
        self.program = find("mariadbd", "mariadb-server")
        super().__init__()
        # A server that starts deletes every temporary table in its tmpdir, even another server's.
        self.options = ["--no-defaults", f"--datadir={self.directory}/data", f"--tmpdir={self.directory}"]
        self.run("mariadb-install-db", *self.options, "--auth-root-authentication-method=normal")
        self.settings = {
            "ENGINE": "django.db.backends.mysql",
            "NAME": "test",
            "USER": "root",
            "HOST": "127.0.0.1",
            "PORT": self.port,
        }

    def command(self):
        network = [f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={self.directory}/socket"]
        return [
            self.program,
            *self.options,
            *network,
            "--character-set-server=utf8mb4",
            "--innodb-flush-log-at-trx-commit=0",
        ]


class MySQL(Server):
    stop_signal = signal.SIGKILL

    def __init__(self):
        # It is not looked for on the PATH, where mysqld is MariaDB's.
        self.program = ROOT / ".servers/mysql/bin/mysqld"
        if not self.program.exists():
            missing("MySQL is not installed: micromamba create -p .servers/mysql -c conda-forge mysql-server")
        super().__init__()
        self.options = [
            "--no-defaults",
            f"--datadir={self.directory}/data",
            f"--tmpdir={self.directory}",  # as for MariaDB
            *["--user=root"] * (os.geteuid() == 0),  # another user may not be able to read the checkout
            "--skip-log-bin",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-flush-method=nosync",
            "--innodb-doublewrite=OFF",
            "--performance-schema=OFF",
        ]
        (self.directory / "init.sql").write_text("CREATE DATABASE test;\n")
        self.run(
            self.program, *self.options, "--initialize-insecure", f"--init-file={self.directory}/init.sql"
        )
        self.settings = {
            "ENGINE": "django.db.backends.mysql",
            "NAME": "test",
            "USER": "root",
            "HOST": "127.0.0.1",
            "PORT": self.port,
        }

    def command(self):
        network = [f"--port={self.port}", "--bind-address=127.0.0.1", f"--socket={self.directory}/socket"]
        return [self.program, *self.options, *network, "--mysqlx=OFF"]


class Nginx(Server):
    def __init__(self, upstream):
        self.program = find("nginx", "nginx-light")
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        temporary = "".join(
            f"{kind}_temp_path {self.directory};"
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        )
        (self.directory / "nginx.conf").write_text(
            f"daemon off; pid {self.directory}/pid; events {{}} http {{ access_log off; {temporary} server {{"
            f"listen 127.0.0.1:{self.port}; location / {{ proxy_pass {upstream};"
            "proxy_set_header Host $http_host;"  # Django's CSRF check needs the port too
            "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; } } }"
        )

    def command(self):
        return [self.program, "-e", "stderr", "-c", self.directory / "nginx.conf"]
