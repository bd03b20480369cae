"""The commands in the manual, for tests that run them."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def commands(page, heading):
    """The shell commands under a heading of docs/PAGE.md, up to the next heading."""
    section = (DOCS / f"{page}.md").read_text().split(f"# {heading}\n")[1].split("\n##")[0]
    blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    return "".join(blocks).replace("\\\n", "").splitlines()
