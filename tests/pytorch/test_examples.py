"""The PyTorch page's commands and the examples, as a user runs them."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from pydoc_data.topics import topics

ROOT = Path(__file__).parents[2]
ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def example(federation, name, *flags):
    script = ROOT / "examples" / "pytorch" / name
    command = [sys.executable, script, "--server", federation.address, *flags]
    return federation.start(command, env=ONE_THREAD)


def test_the_manual_trains_a_model(federation):
    manual = (ROOT / "docs" / "pytorch.md").read_text()
    script, commands = re.findall(r"```\w+\n(.*?)```", manual, re.DOTALL)[:2]
    seeded = "import torch; torch.manual_seed(0)\n" + script
    (federation.folder / "train.py").write_text(seeded)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = federation.start(
        ["bash", "-ec", commands.replace("127.0.0.1:7700", federation.address)],
        env=ONE_THREAD | {"PATH": path},
        start_new_session=True,
    )
    try:
        shell.succeeds()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.popen.pid, signal.SIGKILL)

    scores = re.findall(r"accuracy (\d\.\d{3})", shell.log)
    assert len(scores) == 2 and min(map(float, scores)) > 0.95
    assert (federation.folder / "report.html").exists()


def test_the_cnn_learns_from_skewed_sites(federation):
    server = federation.server(clients=2, rounds=10)
    sites = [example(federation, "fashion_cnn.py", "--site", n, "--sites", 2) for n in range(2)]
    for process in (*sites, server):
        process.succeeds()

    evaluation = federation.summary()["evaluation"]
    assert evaluation["overall"]["accuracy"] > 0.7
    assert f"{evaluation['sites']['site-1']['accuracy']:.1%}" in sites[1].log
    assert federation.model()["2.num_batches_tracked"] == 100


def test_distilgpt2_is_fine_tuned(federation):
    (federation.folder / "own.txt").write_text(" ".join(topics["specialnames"].split()), "utf-8")
    server = federation.server(clients=1, rounds=2, evaluate_every=1)
    flags = ["--name", "a", "--text", "own.txt", "--steps", 2, "--last-blocks", 1]
    example(federation, "fine_tune_gpt2.py", *flags).succeeds()
    server.succeeds()

    first, second = (line["evaluation"]["overall"]["loss"] for line in federation.lines())
    assert second < first
    assert federation.lines()[-1]["uplink_bytes"] < 1_000_000
    saved = federation.model()
    assert (saved["lm_head.weight"] == saved["transformer.wte.weight"]).all()
