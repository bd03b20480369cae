"""What a run reports about each round: one line of metrics.jsonl."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any


@dataclass
class Traffic:
    """Lengths of serialized frames. Buffers are part of the whole, and also shown apart."""

    uplink_bytes: int = 0
    downlink_bytes: int = 0
    uplink_buffer_bytes: int = 0
    downlink_buffer_bytes: int = 0

    def take(self) -> "Traffic":
        """The counts so far. Counting starts again from zero."""
        taken = Traffic(**vars(self))
        vars(self).update(vars(Traffic()))
        return taken


@dataclass
class Evaluation:
    """Metrics on the clients' held-out data, for the model that a round produced."""

    overall: dict[str, float]
    sites: dict[str, dict[str, float]]


@dataclass
class RoundRecord:
    round: int
    clients: int
    side_clients: int
    wz_clients: int
    clipped: int
    attempts: int
    budget_bits: int
    max_payload_bytes: int
    participants: list[str]
    metrics: dict[str, float]
    seconds: float = 0.0
    traffic: Traffic = field(default_factory=Traffic)
    evaluation: Evaluation | None = None

    def to_line(self) -> dict[str, Any]:
        """A flat object. A client's metric that bears one of our names gets a prefix."""
        line = dict(vars(self))
        line |= vars(line.pop("traffic"))
        for name, value in line.pop("metrics").items():
            line[f"client_{name}" if name in OWN_KEYS else name] = value
        if evaluation := line.pop("evaluation"):
            line["evaluation"] = vars(evaluation)
        return line


RoundObserver = Callable[[RoundRecord], None]

OWN_KEYS = frozenset(field.name for record in (RoundRecord, Traffic) for field in fields(record))
"""The keys of a line that are not the clients' metrics."""
