"""Flower's fastest server. Its arguments are ADDRESS DIM CLIENTS ROUNDS."""

import sys

import numpy as np
from flwr.common import ndarrays_to_parameters
from flwr.server import Server, ServerConfig, SimpleClientManager, start_server
from flwr.server.strategy import FedAvg


def main(address: str, dim: int, clients: int, rounds: int) -> None:
    strategy = FedAvg(
        min_fit_clients=clients,
        min_available_clients=clients,
        fraction_evaluate=0,
        initial_parameters=ndarrays_to_parameters([np.zeros(dim, np.float32)]),
    )
    server = Server(client_manager=SimpleClientManager(), strategy=strategy)
    server.set_max_workers(clients)  # or, on few cores, it would serve the clients in two waves
    start_server(server_address=address, server=server, config=ServerConfig(rounds))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
