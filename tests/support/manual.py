"""The commands in the manual, for tests that run them."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def snippets(page, language="python"):
    """The code blocks of docs/PAGE.md in one language."""
    return _blocks((DOCS / f"{page}.md").read_text(), language)


def commands(page, heading):
    """The shell commands under a heading of docs/PAGE.md, up to the next heading."""
    section = (DOCS / f"{page}.md").read_text().split(f"# {heading}\n")[1].split("\n##")[0]
    return "".join(_blocks(section, "sh")).replace("\\\n", "").splitlines()


def _blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
