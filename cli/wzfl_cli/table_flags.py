"""The flags that say how a table's file is written."""

from enum import StrEnum
from typing import Annotated

import typer


class DecimalMark(StrEnum):
    POINT = "."
    COMMA = ","


Encoding = Annotated[str, typer.Option(help="Of a CSV file, such as cp1252 or utf-16.")]
Decimal = Annotated[
    DecimalMark | None, typer.Option(help="The decimal mark, for a file that does not show it.")
]
