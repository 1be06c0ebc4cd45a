"""Follows docs/tutorial.md from the step after `pip install`, which test_installing.py covers."""

import os
import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.new_projects import ENV
from tests.servers import ROOT, Server

BLOCKS = re.findall(r"^```(console|python)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.S | re.M)


class Terminal(Server):
    """As a server, it runs the tutorial's `runserver` line."""

    def __init__(self):
        super().__init__()
        self.env = {**ENV, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{ENV['PATH']}", "NO_PROXY": "*"}
        self.runserver = ""

    def command(self):
        return ["bash", "-c", f"exec {self.runserver} --noreload"]


@pytest.mark.live
@pytest.mark.slow
def test_the_tutorial(running, page):
    terminal = Terminal()
    for kind, block in BLOCKS:
        if kind == "python":
            with (terminal.directory / "mysite" / block.split()[1]).open("a") as file:
                file.write(block)
            continue
        for step in block.replace("8000", str(terminal.port)).split("$ ")[1:]:
            command, _, shown = step.partition("\n")
            if "runserver" in command:
                terminal.runserver = command
                running(terminal)
            else:
                pattern = ".*".join(re.escape(part.strip()) for part in shown.split("..."))
                assert re.fullmatch(pattern, terminal.run("bash", "-ec", command).strip(), re.S), command

    page.goto(f"http://127.0.0.1:{terminal.port}/admin/")
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill("tutorial")
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("link", name="Overview").click()
    page.get_by_role("link", name="ip:127.0.0.1").click()
    expect(page.locator("#content")).to_contain_text("Not refused now.")
    expect(page.locator("#content")).to_contain_text("Pro (assigned)")
    page.get_by_role("link", name="Plans").click()
    page.get_by_role("link", name="30 a minute").click()
    expect(page.get_by_label("Rate")).to_have_value("30/m")
