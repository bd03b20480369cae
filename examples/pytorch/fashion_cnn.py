"""One site of a CNN with BatchNorm on Fashion-MNIST. Each site has its own mix of labels.

    wzfl server --clients 4 --rounds 30 --evaluate-every 5 &
    for site in 0 1 2 3; do python fashion_cnn.py --site $site --sites 4 & done; wait

The data is Zalando SE's, under the MIT licence (Xiao, Rasul and Vollgraf, 2017). Install Debian's
dataset-fashion-mnist, or give --data a folder with the four .gz files of
https://github.com/zalandoresearch/fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

from wzfl_client.torch import join

STEPS, BATCH = 10, 32


def network() -> nn.Module:
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        nn.Conv2d(1, 16, kernel_size=5, stride=2, bias=False),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, stride=2, bias=False),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 5 * 5, 64),
        nn.ReLU(),
        nn.Linear(64, 10),
    )


def own_share(folder: Path, part: str, site: int, sites: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Stands in for a site's own data: each class is divided in Dirichlet(0.3) proportions."""
    pixels, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)
        for name, header in [
            (f"{part}-images-idx3-ubyte.gz", 16),
            (f"{part}-labels-idx1-ubyte.gz", 8),
        ]
    )
    rng = np.random.default_rng(0)
    odds = rng.dirichlet(np.full(sites, 0.3), size=10)
    own = rng.multinomial(1, odds[labels])[:, site] == 1
    return torch.tensor(pixels.reshape(-1, 784)[own]) / 255, torch.tensor(labels[own]).long()


def train(server: str, site: int, sites: int, data: Path) -> None:
    images, labels = own_share(data, "train", site, sites)
    test_images, test_labels = own_share(data, "t10k", site, sites)
    torch.manual_seed(site)
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)

    def evaluate(model: nn.Module) -> dict[str, torch.Tensor]:
        logits = model(test_images)
        return {
            "loss": nn.functional.cross_entropy(logits, test_labels),
            "accuracy": (logits.argmax(dim=1) == test_labels).float().mean(),
        }

    name = f"site-{site}"
    for step in join(server, model, name, evaluate=evaluate, evaluation_weight=len(test_labels)):
        total = 0.0
        for batch in torch.randint(len(labels), (STEPS, BATCH)):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            torch.autograd.backward(loss)
            optimizer.step()
            total += loss.item()
        step.send(weight=len(labels), metrics={"loss": total / STEPS})

    with torch.no_grad():
        print(f"{name}: {evaluate(model.eval())['accuracy']:.1%} of its test images are right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--server", default="127.0.0.1:7700")
    parser.add_argument("--site", type=int, required=True, help="from 0")
    parser.add_argument("--sites", type=int, required=True)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"there is no folder {options.data}")
    if not 0 <= options.site < options.sites:
        parser.error("--site must be from 0 to one less than --sites")
    torch.set_num_threads(1)  # the sites of this example share one machine
    train(**vars(options))
