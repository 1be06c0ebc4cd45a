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


def start_project(python, directory, redis=None, drf=False, before=""):
    """`before` is settings that the project has of its own."""
    directory.mkdir()
    run(python, "-m", "django", "startproject", "mysite", ".", cwd=directory)
    added = before + sample("README.md", "INSTALLED_APPS")
    if drf:
        added += 'INSTALLED_APPS += ["rest_framework"]\n' + sample("README.md", "REST_FRAMEWORK")
    if redis:
        added += f"CACHES = {redis.caches()}\n"
    with (directory / "mysite/settings.py").open("a") as file:
        file.write(added)
    return lambda *arguments: run(python, "manage.py", *arguments, cwd=directory)
