"""The example plug-in, installed as a user would install it."""

import shutil
import subprocess
import sys
from pathlib import Path

from wzfl_lab.contract import CHECKS, Subject

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


def test_the_example_keeps_the_contract_and_runs_by_name(federation, tmp_path, monkeypatch):
    source, target = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "installed"
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", "--quiet", *offline, "--target", target]
    subprocess.run([*install, source], check=True)

    monkeypatch.syspath_prepend(target)
    for check in CHECKS:
        check(Subject("signs"))

    monkeypatch.setenv("PYTHONPATH", str(target), prepend=":")
    flags = {"problem": "strongly-convex", "dim": 64, "clients": 4, "rounds": 50}
    federation.wzfl("simulate", scheme="signs", out=federation.out, **flags).succeeds()
    first, *_, last = federation.lines()
    assert last["max_payload_bytes"] == 4 + 64 // 8
    assert last["loss"] < first["loss"] / 4
