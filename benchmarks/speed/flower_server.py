"""Flower's fastest server. Its arguments are ADDRESS DIM CLIENTS ROUNDS."""

import sys

import numpy as np
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg


def main(address: str, dim: int, clients: int, rounds: int) -> None:
    strategy = FedAvg(
        min_fit_clients=clients,
        min_available_clients=clients,
        fraction_evaluate=0,
        initial_parameters=ndarrays_to_parameters([np.zeros(dim, np.float32)]),
    )
    start_server(server_address=address, config=ServerConfig(rounds), strategy=strategy)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
