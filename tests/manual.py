"""The code samples in the README and docs/."""

import re

from .servers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def sample(page, containing, language="python"):
    (found,) = [code for code in samples(page, language) if containing in code]
    return found
