import shutil

import pytest

from support.containers import Engine
from support.image import Image


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    yield Image(folder)
    shutil.rmtree(folder)


@pytest.fixture
def engine(image, tmp_path):
    engine = Engine(image, tmp_path)
    yield engine
    engine.close()
