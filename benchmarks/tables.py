"""Training on tables, through the real commands: accuracy beside scikit-learn, and time to join.

python -m benchmarks.tables accuracy [FILE.csv:LABEL:logistic|linear]...
python -m benchmarks.tables joining
"""

import io
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl
from sklearn import compose, datasets, impute, linear_model, metrics, pipeline, preprocessing

from benchmarks.processes import WZFL, serving

SITE_ENDS = (0, 0.1, 0.25, 0.5, 1)
BUNDLED = {
    "breast_cancer": "logistic",
    "wine": "logistic",
    "digits": "logistic",
    "diabetes": "linear",
}


def start_site(address: str, name: str, file: Path) -> subprocess.Popen[bytes]:
    flags = [f"--server={address}", f"--name={name}", f"--data={file}", "--patience=5"]
    return subprocess.Popen([*WZFL, "client", *flags], stderr=subprocess.DEVNULL)


def federated(training: pl.DataFrame, test: pl.DataFrame, label: str, model: str) -> pl.Series:
    """Predictions from four uneven sites, each with its own stretch of the sorted labels."""
    ends = [round(share * len(training)) for share in SITE_ENDS]
    ordered = training.sort(label, maintain_order=True)
    with TemporaryDirectory() as name:
        folder, sites = Path(name), []
        with serving(folder / "run", "--clients=4", "--model", model, "--label", label) as address:
            for site in range(4):
                file = folder / f"{site}.csv"
                ordered[ends[site] : ends[site + 1]].write_csv(file)
                sites.append(start_site(address, str(site), file))
            for process in sites:
                process.wait(timeout=300)
        test.write_csv(folder / "test.csv")
        output = subprocess.check_output([*WZFL, "predict", folder / "run", folder / "test.csv"])
    return pl.read_csv(io.BytesIO(output), infer_schema_length=None)["prediction"]


def pooled(training: pl.DataFrame, test: pl.DataFrame, label: str, model: str) -> Any:
    features = training.drop(label)
    text = features.select(pl.col(pl.String)).columns
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    scale = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    encode = compose.make_column_transformer((one_hot, text), remainder=scale)
    learner = linear_model.LinearRegression()
    if model == "logistic":
        learner = linear_model.LogisticRegression(max_iter=5000)
    fitted = pipeline.make_pipeline(encode, learner).fit(features, training[label])
    return fitted.predict(test.drop(label))


def tables(extra: list[str]) -> Iterator[tuple[str, pl.DataFrame, str, str]]:
    for name, model in BUNDLED.items():
        columns, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield name, pl.DataFrame(columns).with_columns(y=labels), "y", model
    for file, label, model in (text.rsplit(":", 2) for text in extra):
        frame = pl.read_csv(file, null_values="NA", infer_schema_length=None)
        yield Path(file).stem, frame.drop_nulls(label), label, model


def accuracy(*extra: str) -> None:
    print("| Table | Rows | Score | wzfl | scikit-learn |\n|---|---|---|---|---|")
    for name, frame, label, model in tables(list(extra)):
        rows = np.random.default_rng(1).permutation(len(frame))
        test, training = frame[rows[: len(frame) // 4]], frame[rows[len(frame) // 4 :]]
        title, score = ("RMSE", metrics.root_mean_squared_error)
        if model == "logistic":
            title, score = ("accuracy", metrics.accuracy_score)
        ours, theirs = (
            score(test[label], learn(training, test, label, model)) for learn in (federated, pooled)
        )
        print(f"| {name} | {len(frame):,} | {title} | {ours:.5g} | {theirs:.5g} |", flush=True)


def joining() -> None:
    """A site's whole life in a run of one round, on 50 columns of numbers with 4 decimals."""
    print("| Rows | Format | Seconds | CPU seconds | Peak MiB |\n|---|---|---|---|---|")
    for rows in (10_000, 250_000, 500_000, 1_000_000):
        for kind in ("csv", "parquet"):
            with TemporaryDirectory() as name:
                file = Path(name) / f"table.{kind}"
                # Elsewhere, because a child's peak memory starts from its parent's.
                writer = [sys.executable, "-m", "benchmarks.tables", "write", str(rows), str(file)]
                subprocess.run(writer, check=True)
                flags = ["--clients=1", "--rounds=1", "--model=linear", "--label=column_0"]
                with serving(Path(name) / "run", *flags) as address:
                    started = time.monotonic()
                    site = start_site(address, "site", file)
                    usage = os.wait4(site.pid, 0)[2]
                    seconds, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
            peak = usage.ru_maxrss >> 10
            print(f"| {rows:,} | {kind} | {seconds:.1f} | {cpu:.1f} | {peak:,} |", flush=True)


def write(rows: str, file: str) -> None:
    frame = pl.DataFrame(np.random.default_rng(0).normal(100, 30, (int(rows), 50)).round(4))
    (frame.write_csv if file.endswith(".csv") else frame.write_parquet)(file)


if __name__ == "__main__":
    commands: dict[str, Any] = {"accuracy": accuracy, "joining": joining, "write": write}
    commands[sys.argv[1]](*sys.argv[2:])
