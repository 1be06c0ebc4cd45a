"""Projects as `startproject` makes them, with the README's settings added."""

import os
import subprocess

from .manual import sample

ENV = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("DJANGO", "PYTEST", "PYTHONPATH"))
}


def run(*command, cwd):
    done = subprocess.run([*map(str, command)], cwd=cwd, env=ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def start_project(python, directory, redis=None, drf=False):
    directory.mkdir()
    run(python, "-m", "django", "startproject", "mysite", ".", cwd=directory)
    added = sample("README.md", "INSTALLED_APPS") + 'INSTALLED_APPS += ["rest_framework"]\n' * drf
    if redis:
        added += sample("README.md", "CACHES").replace("redis://127.0.0.1:6379/0", redis.url)
    with (directory / "mysite/settings.py").open("a") as file:
        file.write(added)
    return lambda *arguments: run(python, "manage.py", *arguments, cwd=directory)
