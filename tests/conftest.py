"""The fixture that most tests start their processes with."""

import pytest

pytest.register_assert_rewrite("support")

from support.processes import Federation  # noqa: E402


@pytest.fixture
def federation(tmp_path):
    federation = Federation(tmp_path)
    yield federation
    federation.close()
