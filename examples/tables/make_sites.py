"""Split a public table over three hospitals of different sizes, and keep some new patients.

The table is Breast Cancer Wisconsin (Diagnostic), by W. Wolberg, O. Mangasarian, N. Street and
W. Street, from the UCI Machine Learning Repository (CC BY 4.0), as scikit-learn ships it.
"""

import polars as pl
from sklearn.datasets import load_breast_cancer

source = load_breast_cancer()
table = (
    pl.DataFrame(source.data, schema=list(source.feature_names))
    .with_columns(diagnosis=source.target_names[source.target])
    .sample(fraction=1, shuffle=True, seed=0)
)
table[:280].write_csv("north.csv")
table[280:420].write_csv("south.csv", separator=";", decimal_comma=True)
table[420:490].write_parquet("west.parquet")
table[490:].write_csv("new-patients.csv")
