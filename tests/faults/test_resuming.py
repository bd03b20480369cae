"""What may change when a run is resumed, going back to a kept round, and damaged files."""

import errno
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.restarts import DIM
from wzfl.compression.subset.feedback import RESIDUAL
from wzfl.errors import SettingsError, StorageError
from wzfl.storage import files
from wzfl.storage.tensor_files import read_tensors
from wzfl_client import PrivacyBudget
from wzfl_server import run as run_module
from wzfl_server.storage.checkpoint import CHECKPOINT, read_checkpoint
from wzfl_server.storage.resuming import settings_for
from wzfl_tables.settings import TableSettings

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"


def changes(run):
    return {line["round"]: line["changes"] for line in run.lines() if "changes" in line}


def test_changes_take_effect_are_recorded_once_and_outlast_a_shorter_command(run):
    run.serve(rounds=9, lr=0.1, stop_at=2)
    run.serve(lr=0.6, schedule="inverse", stop_at=4)
    run.serve(stop_at=6)
    run.serve(sample=1, best_by="max:f1")

    assert [run.step_size(round) for round in (2, 3, 5)] == pytest.approx([0.1, 0.2, 0.12], 1e-3)
    assert [line["clients"] for line in run.lines()] == 6 * [2] + 3 * [1]
    assert changes(run) == {
        3: {"lr": {"from": 0.1, "to": 0.6}, "schedule": {"from": "constant", "to": "inverse"}},
        7: {"sample": {"from": None, "to": 1}, "best_by": {"from": None, "to": "max:f1"}},
    }
    assert run.summary()["settings"]["lr"] == 0.6


def test_rates_change_under_running_clients(run):
    run.dim, auto = 4096, {"scheme": "auto", "optimizer": "momentum"}
    run.serve(**auto, rounds=12, bits=0.5, stop_at=3)
    with pytest.raises(SettingsError, match="too small"):
        run.serve(**auto, budget_bits=8)
    run.serve(**auto, budget_bits=8192, downlink_bits=32, stop_at=6)
    run.serve(**auto, bits=0.25, downlink_bits=1, stop_at=9)
    run.serve(**auto)

    assert [line["budget_bits"] for line in run.lines()[::3]] == [2048, 8192, 1024, 1024]
    assert changes(run).keys() == {4, 7}
    assert all(np.any(run.models[round] != run.models[round - 1]) for round in range(2, 13))


def test_a_sampled_run_resumes_with_the_errors_of_its_broadcasts_until_it_needs_none(run):
    run.dim, auto = 4096, {"scheme": "auto", "sample": 1, "bits": 0.5}
    for stop_at, downlink_bits, is_kept in (2, 0.5, True), (4, 0.5, True), (6, 1, False):
        run.serve(**auto, rounds=9, downlink_bits=downlink_bits, stop_at=stop_at)
        state = read_checkpoint(run.out / CHECKPOINT).state
        assert (state.round, RESIDUAL in state.replica_state) == (stop_at, is_kept)


def test_a_table_run_in_the_folder_of_another_is_told_of_its_model_first(run):
    run.serve(rounds=9, stop_at=2)
    checkpoint = read_checkpoint(run.out / CHECKPOINT)
    tables = TableSettings(clients=2, model="logistic", label="sick")
    with pytest.raises(StorageError, match="--model None, not logistic"):
        settings_for(run.out, checkpoint, tables)


@pytest.mark.parametrize("other", [{"seed": 1}, {"optimizer": "adam"}, {"average": True}], ids=str)
@pytest.mark.parametrize("checkpointed", [0, 3])
def test_what_defines_the_run_cannot_change(run, monkeypatch, other, checkpointed):
    if not checkpointed:
        monkeypatch.setattr(run_module.Run, "_checkpoint_if_due", lambda _: None)
        monkeypatch.setattr(run_module.Run, "save", run_module.Run._commit)
    run.serve(rounds=9, lr=0.1, stop_at=3)
    assert read_checkpoint(run.out / CHECKPOINT).state.round == checkpointed
    with pytest.raises(StorageError, match="give the same settings"):
        run.serve(**other)
    assert run.rounds() == [1, 2, 3]


@pytest.mark.parametrize("stop_at", [10, None], ids=["midway", "finished"])
def test_more_rounds_never_lift_a_cosine_step(run, caplog, stop_at):
    run.serve(rounds=20, lr=0.2, schedule="cosine", stop_at=stop_at)
    run.serve(rounds=40, stop_at=25)
    assert "falls on from there" in caplog.text
    run.serve(stop_at=30)
    steps = np.array([run.step_size(round) for round in range(2, 31)])
    assert (np.diff(steps) < 1e-5).all()
    assert steps[-1] > 1e-4

    run.serve(lr=0.1)
    assert run.step_size(31) == pytest.approx(0.1 * (1 + np.cos(np.pi * 30 / 40)) / 2, rel=1e-2)


def test_going_back_happens_once_for_one_command_and_keeps_what_it_leaves(run):
    run.serve(rounds=10, lr=0.1, keep_every=4)
    first, earlier = dict(run.models), run.lines()
    with pytest.raises(StorageError, match=r"no checkpoint of round 5.*4, 8, 10"):
        run.serve(resume_from=5)

    assert run.serve(resume_from=4, lr=0.2, stop_at=6) == [5, 6]
    assert run.step_size(5) == pytest.approx(0.2, rel=1e-3)
    assert not (run.out / "summary.json").exists()
    assert not (run.out / "checkpoints/round-8").exists()
    np.testing.assert_array_equal(run.model("abandoned/after-round-4/model"), first[10])

    assert run.serve(resume_from=4, lr=0.2, stop_at=7) == [7]
    assert run.serve(resume_from=4, lr=0.3) == [5, 6, 7, 8, 9, 10]
    assert run.serve(resume_from=4, lr=0.3) == []
    assert run.serve(resume_from=4, lr=0.3, rounds=11) == [11]
    assert run.rounds() == list(range(1, 12))
    assert run.lines()[:4] == earlier[:4]
    assert run.summary()["totals"]["rounds"] == 11
    assert read_checkpoint(run.out / CHECKPOINT).state.restarts == 4


def test_there_is_no_going_back_in_a_new_folder(run):
    with pytest.raises(StorageError, match="holds no run to go back in"):
        run.serve(resume_from=4)


def test_a_resumed_run_takes_no_other_first_model(run, tmp_path):
    first, other = tmp_path / "first.safetensors", tmp_path / "other.safetensors"
    save_file({"w": np.ones(DIM, np.float32)}, first)
    save_file({"w": np.zeros(DIM, np.float32)}, other)
    run.serve(rounds=4, lr=0.1, initial_model=first, stop_at=1)
    with pytest.raises(StorageError, match=r"cannot read .*missing"):
        run.serve(initial_model=tmp_path / "missing")
    with pytest.raises(StorageError, match="did not start from this"):
        run.serve(initial_model=other)

    moved = first.rename(tmp_path / "moved.safetensors")
    assert run.serve(initial_model=moved, stop_at=2) == [2]
    assert run.serve(initial_model=first, stop_at=3) == [3]
    other.rename(first)
    with pytest.raises(StorageError, match="did not start from this"):
        run.serve(initial_model=first)
    run.serve()
    assert run.summary()["settings"]["initial_model"] == str(first)


@pytest.mark.parametrize("evaluates", [True, False], ids=["evaluation", "body"])
def test_checkpoints_are_written_though_the_server_never_waits_for_training(
    run, monkeypatch, evaluates
):
    monkeypatch.setattr(run_module, "_CHECKPOINT_SECONDS", (0, 0))
    monkeypatch.setattr(
        run_module.Exchange, "while_waiting", property(lambda _: int, lambda *_: 0), False
    )
    run.evaluate, behind = (lambda *_: {"loss": 1}) if evaluates else None, []

    def look(round):
        behind.append(round.number - 1 - read_checkpoint(run.out / CHECKPOINT).state.round)

    run.serve(rounds=8, evaluate_every=1, each_round=look)
    assert max(behind) <= (0 if evaluates else 1)


DAMAGE = {
    "a torn line": (lambda text: text[:-20], [1, 2, 4, 5]),
    "no last line end": (lambda text: text[:-1], [1, 2, 4, 5]),
    "zeros from a power cut": (lambda text: text + bytes(99), [1, 2, 3, 4, 5]),
    "Windows line ends": (lambda text: text.replace(b"\n", b"\r\n"), [1, 2, 3, 4, 5]),
    "empty": (lambda text: b"", [4, 5]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_metrics_stay_readable(run, caplog, damage):
    spoil, rounds = DAMAGE[damage]
    run.serve(rounds=5, lr=0.1, stop_at=3)
    path = run.out / "metrics.jsonl"
    path.write_bytes(spoil(path.read_bytes()))
    run.serve()
    assert run.rounds() == rounds
    assert ("has lost its lines" in caplog.text) == (3 not in rounds)


def test_a_damaged_summary_is_written_again(run):
    run.evaluate = lambda *_: {"loss": 1}
    run.serve(rounds=2)
    (run.out / "summary.json").write_text("{")
    run.serve()
    assert run.summary()["totals"]["rounds"] == 2


def test_a_file_system_without_modes_links_or_synced_folders_will_do(run, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    for name in ("chmod", "fchmod", "link"):
        monkeypatch.setattr(os, name, refuse)
    monkeypatch.setattr(
        os, "fsync", lambda file: Path(f"/proc/self/fd/{file}").is_dir() and refuse()
    )
    run.serve(rounds=4, lr=0.1, keep_every=2)
    assert run.serve(resume_from=2) == [3, 4]


def test_the_ledger_reaches_the_disk_itself_on_macos(tmp_path, monkeypatch):
    calls, full_sync = [], 51
    fcntl = SimpleNamespace(F_FULLFSYNC=full_sync, fcntl=lambda _, command: calls.append(command))
    monkeypatch.setitem(sys.modules, "fcntl", fcntl)
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="darwin"))
    PrivacyBudget(1, 2, tmp_path / "ledger").spend(1)
    assert calls == [full_sync, full_sync], "once for the file and once for its folder"


def test_a_checkpoint_of_format_1_keeps_its_rates_and_becomes_format_2(run):
    shutil.copytree(RELEASED / "default-rate", run.out)
    run.dim = dim = 4200
    run.serve(scheme="auto", clients=2, rounds=7, stop_at=6)
    run.serve(scheme="auto")

    assert [line["budget_bits"] for line in run.lines()] == 7 * [dim]
    assert run.summary()["settings"]["downlink_bits"] == 2
    assert changes(run) == {6: {"rounds": {"from": 40, "to": 7}}}
    assert read_tensors(run.out / CHECKPOINT)[1]["wzfl_format"] == "2"
    assert read_tensors(run.out / "model.safetensors")[1]["wzfl_format"] == "1"


def test_a_run_of_format_1_cannot_become_private_halfway(run):
    shutil.copytree(RELEASED / "default-rate", run.out)
    with pytest.raises(StorageError, match="--secure-aggregation False"):
        run.serve(scheme="auto", clients=3, secure_aggregation=True)
