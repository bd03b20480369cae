"""Training on a CSV or Parquet file, and predicting from one. Only this package loads polars."""

from wzfl_client.tables.files import Dialect
from wzfl_client.tables.prediction import predict
from wzfl_client.tables.site import Source, train

__all__ = ["Dialect", "Source", "predict", "train"]
