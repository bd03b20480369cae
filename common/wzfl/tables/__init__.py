"""What the server and the sites say to each other about tables. No row appears in any of it."""

from wzfl.pb import tables_pb2
from wzfl.tables.schema import Categorical, Numeric, Schema
from wzfl.tables.summary import ColumnSummary, Moments, Summary
from wzfl.tables.task import Task, column_key

SERVICE = tables_pb2.DESCRIPTOR.services_by_name["Tables"].full_name

__all__ = [
    "SERVICE",
    "Categorical",
    "ColumnSummary",
    "Moments",
    "Numeric",
    "Schema",
    "Summary",
    "Task",
    "column_key",
]
