"""Clients that do no training but send changing updates, for wzfl and Flower alike.

`python -m benchmarks.speed.idle_site SYSTEM ADDRESS DIM FIRST COUNT` runs COUNT of them. The first
prints the times at which its rounds began.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SLACK = 4096


def site_name(index: int) -> str:
    return f"site-{index:04}"


class Trainer:
    """Steps along a window of fixed noise. The window moves, so no update predicts the next."""

    def __init__(self, dim: int, index: int) -> None:
        self._noise = np.random.default_rng(index).standard_normal(dim + _SLACK, np.float32)
        self._noise *= 1e-3
        self.dim, self.name = dim, site_name(index)
        self.starts: list[float] = []

    def train(self, weights: NDArray[Any]) -> None:
        self.starts.append(time.monotonic())
        offset = len(self.starts) % _SLACK
        weights -= self._noise[offset : offset + self.dim]


def on_wzfl(address: str, trainer: Trainer) -> None:
    from wzfl_client import join

    secure: dict[str, Any] = {}
    if folder := os.environ.get("SITE_CREDENTIALS"):
        secure["credentials"] = f"{folder}/{trainer.name}"
    for step in join(address, trainer.name, {"w": np.zeros(trainer.dim, np.float32)}, **secure):
        trainer.train(step.parameters["w"])
        step.send_parameters(step.parameters)


def on_torch(address: str, trainer: Trainer) -> None:
    """The same weights as 500 tensors of a PyTorch model."""
    import torch

    from wzfl_client.torch import join

    model = torch.nn.ParameterList(torch.zeros(trainer.dim // 500) for _ in range(500))
    update = np.zeros(trainer.dim, np.float32)
    pieces = torch.from_numpy(update).chunk(500)
    for step in join(address, model, name=trainer.name):
        trainer.train(update)
        with torch.no_grad():
            torch._foreach_add_(list(model), pieces)
        step.send()


def on_flower(address: str, trainer: Trainer) -> None:
    from flwr.client import NumPyClient, start_client

    class Site(NumPyClient):
        def fit(self, parameters: list[Any], config: Any) -> tuple[list[Any], int, dict[str, Any]]:
            trainer.train(parameters[0])
            return parameters, 1, {}

    start_client(server_address=address, client=Site().to_client(), insecure=True)


def main(system: str, address: str, dim: int, first: int, count: int) -> None:
    take_part = {"wzfl": on_wzfl, "torch": on_torch, "flower": on_flower}[system]
    trainers = [Trainer(dim, index) for index in range(first, first + count)]
    if count > 1:  # or hundreds of threads would each wake every 5 ms to ask for the GIL
        sys.setswitchinterval(1)
    with ThreadPoolExecutor(count) as pool:
        others = [pool.submit(take_part, address, trainer) for trainer in trainers[1:]]
        take_part(address, trainers[0])
        for other in others:
            other.result()
    print(json.dumps(trainers[0].starts))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
