"""What a server may do with a folder that has been used before. It never writes over a run."""

import hashlib
import logging
import math
from pathlib import Path
from typing import Any

from wzfl.config import REMEMBERED, RunSettings, validate_settings
from wzfl.errors import StorageError, flag
from wzfl.protocol.run_config import RunConfig
from wzfl_server.rounds.schedule import cosine_share, learning_rate
from wzfl_server.storage.checkpoint import Checkpoint
from wzfl_server.storage.history import METRICS, SUMMARY
from wzfl_server.storage.models import BEST, MODEL

log = logging.getLogger(__name__)

STEP_SIZE = {"lr", "schedule", "error_bound", "smoothness"}


def require_unused(folder: Path) -> None:
    for name in (MODEL, BEST, METRICS, SUMMARY, "checkpoints"):
        if (folder / name).exists():
            raise StorageError(f"{folder} holds {name} but no checkpoint: choose another --out")


def is_false_start(folder: Path, checkpoint: Checkpoint) -> bool:
    """A run that never took a step gets its first model anew: the user may have mended it."""
    metrics = folder / METRICS
    has_lines = metrics.exists() and metrics.stat().st_size
    return not (checkpoint.state.round or checkpoint.progress.has_trained or has_lines)


def fingerprint(initial_model: Path | None) -> str | None:
    if initial_model is None:
        return None
    try:
        with initial_model.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise StorageError(f"cannot read {initial_model}: {error.strerror}") from None


def settings_for(folder: Path, checkpoint: Checkpoint, given: RunSettings) -> RunSettings:
    """The settings with which the run goes on: those given, and its own for those left out."""
    stored = _stored(checkpoint, given)
    _require_same_run(folder, stored, given)
    _require_same_start(folder, checkpoint, given.initial_model)
    chosen = {name for name in given.model_fields_set if getattr(given, name) is not None}
    if chosen & {"bits", "budget_bits"}:
        chosen |= {"bits", "budget_bits"}
    if given.schedule == "lemma":
        chosen.add("lr")
    kept = {name: stored[name] for name in {*given.marked(REMEMBERED) - chosen, "initial_model"}}
    return validate_settings(type(given), dict(given) | kept)


def changes(checkpoint: Checkpoint, settings: RunSettings) -> dict[str, dict[str, Any]]:
    stored, new = _stored(checkpoint, settings), settings.model_dump(mode="json")
    return {
        name: {"from": stored[name], "to": new[name]}
        for name in sorted(settings.marked(REMEMBERED))
        if stored[name] != new[name]
    }


def apply(folder: Path, checkpoint: Checkpoint, settings: RunSettings) -> None:
    """Fit the state to these settings, and note what has changed for the next line of metrics."""
    state, pending = checkpoint.state, checkpoint.progress.changes
    if state.round > settings.rounds:
        raise StorageError(
            f"{folder} holds a run that has finished {state.round} rounds: "
            "raise --rounds to extend it, or choose another --out"
        )
    RunConfig.of(settings, state.layout)  # refuses rates that do not suit the model
    changed = changes(checkpoint, settings)
    if changed.keys() & STEP_SIZE:
        state.cosine_start = 1, 1.0
    elif "rounds" in changed and settings.schedule == "cosine":
        _continue_cosine(checkpoint, settings)
    for name, change in changed.items():
        log.info("%s changes from %s to %s", flag(name), change["from"], change["to"])
        pending[name] = change | {"from": pending.get(name, change)["from"]}
        if pending[name]["from"] == change["to"]:
            del pending[name]
    if checkpoint.settings.get("settings") != settings.model_dump(mode="json")["settings"]:
        state.user_settings = None


def _continue_cosine(checkpoint: Checkpoint, settings: RunSettings) -> None:
    """Fall from the present step size, since the cosine of a longer run lies far higher."""
    state, planned = checkpoint.state, checkpoint.settings["rounds"]
    share = cosine_share(state, min(state.round + 1, planned), planned)
    state.cosine_start = state.round + 1, share
    if settings.rounds > max(planned, state.round) and not math.isclose(share, 1):
        log.warning(
            "the cosine schedule has lowered the step size to %.3g, and it falls on from there: "
            "to raise it, give another --lr or --schedule",
            learning_rate(settings, state, state.round + 1),
        )


def _stored(checkpoint: Checkpoint, given: RunSettings) -> dict[str, Any]:
    """A setting that is newer than the checkpoint had its default then."""
    defaults = type(given).model_construct().model_dump(mode="json")
    return defaults | checkpoint.settings


def _require_same_run(folder: Path, stored: dict[str, Any], settings: RunSettings) -> None:
    given = settings.identity()
    foreign = {name for name in stored.keys() - type(settings).model_fields.keys() if stored[name]}
    # An application's own settings come first: its defaults would explain any other difference.
    for name in sorted([*given, *sorted(foreign)], key=RunSettings.model_fields.__contains__):
        if stored[name] != given.get(name):
            raise StorageError(
                f"{folder} holds a run with {flag(name)} {stored[name]}, not {given.get(name)}: "
                "give the same settings to resume it, or choose another --out"
            )


def _require_same_start(folder: Path, checkpoint: Checkpoint, path: Path | None) -> None:
    """The file that the run began with may be gone by now, or have moved."""
    if path is None:
        return
    known = checkpoint.progress.initial_model
    if str(path) == checkpoint.settings.get("initial_model") and not (known and path.exists()):
        return
    if fingerprint(path) != known:
        raise StorageError(
            f"{folder} holds a run that did not start from this {path}: "
            "leave --initial-model out to resume it, or choose another --out"
        )
