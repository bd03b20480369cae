"""Deal the handwritten digits out to the demo's sites: `python shards.py FOLDER...`."""

import gzip
import sys
from importlib.resources import files
from pathlib import Path

HEADER = ",".join([*(f"pixel{index}" for index in range(64)), "digit"])

rows = gzip.decompress((files("wzfl_lab.demo") / "digits.csv.gz").read_bytes()).decode().split()
folders = [Path(argument) for argument in sys.argv[1:]]
for index, folder in enumerate(folders):
    folder.mkdir(exist_ok=True)
    (folder / "digits.csv").write_text("\n".join([HEADER, *rows[index :: len(folders)], ""]))
