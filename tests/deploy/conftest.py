"""The image is built once, and each test gets a network of its own."""

import subprocess

import pytest

from support.containers import Engine
from support.image import Image


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    # In memory, its thousands of files are quick to write and free to remove.
    subprocess.run(["mount", "-t", "tmpfs", "image", folder], check=True)
    try:
        yield Image(folder)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def engine(image, tmp_path):
    engine = Engine(image, tmp_path)
    yield engine
    engine.close()
