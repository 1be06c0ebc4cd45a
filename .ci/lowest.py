"""Prints pip constraints that pin each dependency to the lowest version that pyproject.toml declares."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
extras = [each for extra in project["optional-dependencies"].values() for each in extra]
for requirement in project["dependencies"] + extras:
    if ">=" in requirement:
        print(requirement.replace(">=", "=="))
