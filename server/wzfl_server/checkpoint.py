"""The checkpoint: a `TrainingState`, its settings and its progress in one atomic file."""

from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import json_format
from pydantic import BaseModel, Field

from wzfl.arrays import Tensors
from wzfl.errors import StorageError
from wzfl.layout import Layout
from wzfl.pb import federation_pb2 as pb
from wzfl_server.state import TrainingState
from wzfl_server.stored import read_tensors, write_tensors


class Progress(BaseModel):
    """What the run folder has recorded up to the state's round."""

    metrics_bytes: int = 0
    totals: dict[str, int | float] = Field(default_factory=dict)
    metrics: dict[str, float] = Field(default_factory=dict)
    evaluation: dict[str, Any] | None = None


class Checkpoint(NamedTuple):
    state: TrainingState
    settings: dict[str, Any]
    progress: Progress


class _Notes(BaseModel):
    settings: dict[str, Any]
    progress: Progress
    layout: dict[str, Any]
    round: int
    restarts: int
    roster: list[str]


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    state = checkpoint.state
    notes = _Notes(
        settings=checkpoint.settings,
        progress=checkpoint.progress,
        layout=json_format.MessageToDict(state.layout.to_proto()),
        round=state.round,
        restarts=state.restarts,
        roster=state.roster,
    )
    tensors = {"model": state.model}
    tensors |= {f"buffer/{name}": array for name, array in state.buffers.items()}
    tensors |= {f"optimizer/{name}": array for name, array in state.optimizer.items()}
    write_tensors(path, tensors, {"checkpoint": notes.model_dump_json()})


def read_checkpoint(path: Path) -> Checkpoint:
    tensors, metadata = read_tensors(path)
    if not {"wzfl_format", "checkpoint"} <= metadata.keys():
        raise StorageError(f"{path} is not a wzfl checkpoint")
    notes = _Notes.model_validate_json(metadata["checkpoint"])
    state = TrainingState(
        layout=Layout.from_proto(json_format.ParseDict(notes.layout, pb.Layout())),
        model=tensors["model"],
        buffers=_under("buffer/", tensors),
        optimizer=_under("optimizer/", tensors),
        round=notes.round,
        restarts=notes.restarts,
        roster=notes.roster,
    )
    return Checkpoint(state, notes.settings, notes.progress)


def _under(prefix: str, tensors: Tensors) -> Tensors:
    return {
        name.removeprefix(prefix): array
        for name, array in tensors.items()
        if name.startswith(prefix)
    }
