"""A client with a privacy budget, whose training loop hands over everything that it can."""

import argparse
import os
import sys

import numpy as np

from wzfl import WzflError
from wzfl_client import PrivacyBudget, join

DIM = 4
GRADIENT = np.float32([0.6, 0, -0.8, 0])


def train(options):
    membership = join(
        options.server,
        name="private",
        parameters={"w": np.zeros(DIM, np.float32)},
        buffers={"seen": np.zeros(1)},
        evaluate=lambda _: {"secret": 1},
        privacy=PrivacyBudget(options.epsilon, options.total, "ledger.json"),
    )
    os.chdir(options.move_to)
    for step in membership:
        scale = {1: 1e6, 2: np.nan, 3: 0}.get(step.number, 1)
        if step.number != 4:
            step.send_gradient({"w": scale * GRADIENT}, 1234, {"secret": 1}, {"seen": [7.0]})


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--server", required=True)
    parser.add_argument("--epsilon", type=float, required=True)
    parser.add_argument("--total", type=float, required=True)
    parser.add_argument("--move-to", default=".", help="a folder to train in")
    try:
        train(parser.parse_args())
    except WzflError as error:
        sys.exit(str(error))
