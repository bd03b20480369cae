"""Which coordinate `rcd` sends."""

import struct
from collections import Counter

import numpy as np
import pytest

from wzfl import PayloadError
from wzfl.schemes import ClientState, Plan, Reply, create_scheme

UPDATE = np.float32([10, 11, 12, 13, 14])
RCD = create_scheme("rcd", 5)


def query(plan):
    return RCD.read(Reply(plan, RCD.encode(UPDATE, plan, ClientState())))


def test_public_randomness_draws_every_coordinate_equally_often():
    seen = Counter(map(query, RCD.plan(1, 0, range(5000))))
    assert set(seen) == set(enumerate(UPDATE.tolist()))
    assert all(abs(count - 1000) < 120 for count in seen.values())


def test_the_server_can_name_the_coordinate():
    assert [query(RCD.ask(1, 0, 0, i)) for i in range(5)] == list(enumerate(UPDATE.tolist()))


def test_a_coordinate_that_does_not_exist_is_refused_on_both_sides():
    with pytest.raises(PayloadError, match="coordinate -1"):
        RCD.ask(1, 0, 0, -1)
    with pytest.raises(PayloadError, match="coordinate 5"):
        query(Plan(1, 0, 0, parameters=struct.pack("<I", 5)))
