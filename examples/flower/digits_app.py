"""An ordinary Flower app that trains a small network on digits. Two lines make it use wzfl."""

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from wzfl_client.flower import wzfl_mod
from wzfl_lab.demo.site import shard
from wzfl_server.flower import WzFedAvg

HIDDEN, BATCH, LEARNING_RATE = 1024, 32, 0.2

client = ClientApp(mods=[wzfl_mod])  # was: ClientApp()
server = ServerApp()


@server.main()
def main(grid, context):
    config = context.run_config
    strategy = WzFedAvg(fraction_evaluate=config["fraction-evaluate"])  # was: FedAvg(...)
    return strategy.start(grid, first_model(), num_rounds=config["rounds"])


@client.train()
def train(message, context):
    (pixels, labels), _ = own_digits(context)
    model = {name: array.numpy() for name, array in message.content["arrays"].items()}
    rng = np.random.default_rng(message.content["config"]["server-round"])
    for rows in np.array_split(rng.permutation(len(labels)), len(labels) // BATCH):
        for name, slope in gradient(model, pixels[rows], labels[rows]).items():
            model[name] -= LEARNING_RATE * slope
    metrics = MetricRecord({"num-examples": len(labels)})
    return Message(RecordDict({"arrays": as_record(model), "metrics": metrics}), reply_to=message)


@client.evaluate()
def evaluate(message, context):
    _, (pixels, labels) = own_digits(context)
    model = {name: array.numpy() for name, array in message.content["arrays"].items()}
    accuracy = float(np.mean(forward(model, pixels)[1].argmax(axis=1) == labels))
    metrics = MetricRecord({"accuracy": accuracy, "num-examples": len(labels)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


def own_digits(context):
    return shard(context.node_config["partition-id"], context.node_config["num-partitions"])


def first_model(seed=0):
    rng = np.random.default_rng(seed)
    model = {
        "hidden.weight": rng.normal(0, 64**-0.5, (64, HIDDEN)),
        "hidden.bias": np.zeros(HIDDEN),
        "output.weight": rng.normal(0, HIDDEN**-0.5, (HIDDEN, 10)),
        "output.bias": np.zeros(10),
    }
    return as_record({name: tensor.astype(np.float32) for name, tensor in model.items()})


def as_record(model):
    return ArrayRecord({name: Array(tensor) for name, tensor in model.items()})


def forward(model, pixels):
    hidden = np.maximum(pixels @ model["hidden.weight"] + model["hidden.bias"], 0)
    return hidden, hidden @ model["output.weight"] + model["output.bias"]


def gradient(model, pixels, labels):
    hidden, logits = forward(model, pixels)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    error = odds / odds.sum(axis=1, keepdims=True)
    error[np.arange(len(labels)), labels] -= 1
    error /= len(labels)
    hidden_error = error @ model["output.weight"].T * (hidden > 0)
    return {
        "hidden.weight": pixels.T @ hidden_error,
        "hidden.bias": hidden_error.sum(axis=0),
        "output.weight": hidden.T @ error,
        "output.bias": error.sum(axis=0),
    }
