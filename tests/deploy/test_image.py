"""The image on its own."""

import platform
from pathlib import Path

import pytest

from support.containers import Container


def test_a_container_is_unprivileged_and_read_only(engine):
    container = Container("probe", [], {}, [], online=False)
    engine.create(container)
    script = "id -u; grep CapEff /proc/self/status; touch /runs/file"
    process = engine.execute(container, ["sh", "-c", script])
    process.fails_with("Read-only file system")
    assert process.log.split()[:3] == ["10001", "CapEff:", "0" * 16]


def test_the_kernels_are_for_a_class_of_processors_and_not_the_builder_s(image):
    if platform.machine() == "x86_64" and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor is outside the class")
    indexes = [path.read_bytes() for path in image.path("/opt/kernels").rglob("*.nbi")]
    assert indexes
    assert all(b"x86-64-v3" in index or b"generic" in index for index in indexes)
