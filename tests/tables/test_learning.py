"""Default settings, on uneven sites sorted by label, against scikit-learn on the pooled rows."""

import numpy as np
import polars as pl
import pytest
from sklearn import datasets
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from support.tables import federate, patients, predictions, split_unevenly
from wzfl.errors import TableError


def compare(folder, source, model, rival):
    """The true labels of the test rows, our predictions and the rival's."""
    frame = pl.DataFrame(source[0]).with_columns(y=source[1])
    files, pooled, test = split_unevenly(frame, "y", folder)
    federate(folder / "run", files, model=model, label="y")
    ours = predictions(folder / "run", folder / "test.csv")["prediction"].cast(pl.Float64)
    rival = make_pipeline(StandardScaler(), rival).fit(pooled.drop("y"), pooled["y"])
    return test["y"].to_numpy(), ours.to_numpy(), rival.predict(test.drop("y"))


@pytest.mark.parametrize(
    ("load", "model"),
    [
        (datasets.load_breast_cancer, "logistic"),
        (datasets.load_digits, "logistic"),
        (datasets.load_digits, "mlp"),
    ],
)
def test_accuracy_is_within_a_point(tmp_path, load, model):
    truth, ours, theirs = compare(tmp_path, load(return_X_y=True), model, LogisticRegression())
    assert np.mean(ours == truth) >= np.mean(theirs == truth) - 0.01


def nearly_collinear():
    random = np.random.default_rng(1)
    hidden = random.normal(size=(1000, 8))
    columns = (hidden[:, :1] + 0.01 * hidden) * 10.0 ** random.integers(-4, 6, 8) + 1000
    return columns, 1e6 * (hidden.sum(axis=1) + random.normal(size=1000))


@pytest.mark.parametrize(
    "load", [lambda: datasets.load_diabetes(return_X_y=True, scaled=False), nearly_collinear]
)
def test_rmse_is_within_a_percent(tmp_path, load):
    truth, ours, theirs = compare(tmp_path, load(), "linear", LinearRegression())
    assert root_mean_squared_error(truth, ours) <= 1.01 * root_mean_squared_error(truth, theirs)


def test_an_mlp_learns_what_a_line_cannot(tmp_path):
    source = datasets.make_friedman1(2000, noise=0.5, random_state=0)
    truth, ours, theirs = compare(tmp_path, source, "mlp", LinearRegression())
    assert root_mean_squared_error(truth, ours) < 0.5 * root_mean_squared_error(truth, theirs)


def test_a_large_table_is_learned_in_turns(tmp_path):
    source = datasets.make_regression(100_000, 4, noise=30, random_state=0)
    truth, ours, theirs = compare(tmp_path, source, "linear", LinearRegression())
    assert root_mean_squared_error(truth, ours) <= 1.01 * root_mean_squared_error(truth, theirs)


def test_predictions_keep_the_rows_and_stay_text_in_a_spreadsheet(tmp_path):
    frame = patients(300).with_columns(pl.col("Outcome").replace("Ill", "=ILL()"))
    frame.write_csv(tmp_path / "site.csv")
    federate(tmp_path / "run", [tmp_path / "site.csv"], model="logistic", label="outcome")
    (new := tmp_path / "new.csv").write_text(
        "@who,ward,dose,age,prediction\n=1+1,North,900,89,-2.5\n\n+cmd|x,Moon,2400,,old\n"
    )
    assert predictions(tmp_path / "run", new).drop("probability").to_dict(as_series=False) == {
        "'@who": ["'=1+1", "'+cmd|x"],
        "ward": ["North", "Moon"],
        "dose": ["900", "2400"],
        "age": ["89", None],
        "prediction (input)": ["-2.5", "old"],
        "prediction": ["'=ILL()", "Well"],
    }
    new.write_text("ward,dosage,age\nNorth,900,89\n")
    with pytest.raises(TableError, match="no column 'dose': is it 'dosage'"):
        predictions(tmp_path / "run", new)
