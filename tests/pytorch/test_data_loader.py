"""Forked DataLoader workers, which start while the client's stream is open."""

import sys

SITE = """
import sys
import torch
from wzfl_client.torch import join

model = torch.nn.Linear(3, 1)
rows = torch.randn(8, 3)
loader = torch.utils.data.DataLoader(rows, num_workers=2, multiprocessing_context="fork")
for step in join(sys.argv[1], model, name="a"):
    step.send(metrics={"batches": sum(1 for _ in loader)})
"""


def test_workers_start_in_every_round(federation):
    server = federation.server(clients=1, rounds=30, scheme="none")
    site = federation.start([sys.executable, "-c", SITE, federation.address])

    site.succeeds()
    server.succeeds()
    assert "fork" not in site.log
    assert [line["batches"] for line in federation.lines()] == [8] * 30
