"""Telling what kind of file a table is in, and naming the kinds that bp does not read."""

import itertools
import re
from pathlib import Path, PurePosixPath

from bp_pipelines.data.opening import opened
from bp_pipelines.errors import InputError

# (what it is, how it starts, its usual endings)
_OTHERS = [
    ("an old or password-protected Excel workbook", rb"\xd0\xcf\x11\xe0", ""),
    ("a web page or XML", rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|table)", ".html .htm .xml"),
    ("a SQLite database", rb"SQLite format", ""),
    ("an Arrow or Feather file", rb"ARROW1|FEA1", ".arrow .feather"),
    ("an HDF5 file", rb"\x89HDF", ""),
    ("a PDF document", rb"%PDF", ""),
    ("a Python pickle", rb"\x80[\x02-\x05]", ".pkl .pickle"),
    ("a single NumPy array", rb"\x93NUMPY", ""),
    ("an Avro file", rb"Obj\x01", ""),
    ("an SPSS file", rb"\$FL[23]", ""),
    ("a 7-Zip or RAR archive", rb"7z\xbc\xaf|Rar!\x1a", ""),
    ("a picture", rb"\x89PNG|\xff\xd8\xff", ""),
    ("an R data file", rb"X\n\0\0\0|RDX[23]\n", ".rds .rdata"),
    ("a Stata file", rb"<stata_dta>", ".dta"),
    ("an ARFF file", rb"(?i)(%.*\n|\s)*@relation", ".arff"),
    ("a SAS file", None, ".sas7bdat .xpt"),
    ("an ORC file", None, ".orc"),
    ("a spreadsheet of another kind than xlsx", None, ".xls .xlsb .ods .numbers"),
    ("JSON (if it has one object on each line, call it .jsonl)", None, ".json"),
]
# Their folders keep Parquet files that have been replaced or deleted beside the live ones. (what it is, its log)
_WITH_A_LOG = [("Delta Lake", "_delta_log"), ("Iceberg", "metadata/*.metadata.json"), ("Hudi", ".hoodie")]


def _refuse_tables_with_a_log(folder: Path) -> None:
    """The folder may also lie within such a table, as a partition does, or hold one."""
    for what, log in _WITH_A_LOG:
        places = itertools.chain(folder.glob(f"**/{log}"), *(each.glob(log) for each in folder.absolute().parents))
        if next(places, None):
            raise InputError(
                f"{folder} belongs to a {what} table, whose log alone says which of its files are current. "
                "bp does not read that: save the table as one Parquet file, or give it as a data frame"
            )


def format_of(path: Path) -> str:
    """parquet, workbook, jsonl or delimited."""
    if path.is_dir():
        _refuse_tables_with_a_log(path)
        return "parquet"
    with opened(path) as (_, name, start):
        suffix = PurePosixPath(name).suffix.lower()
    for what, magic, suffixes in _OTHERS:
        if (magic and re.match(magic, start)) or suffix in suffixes.split():
            raise InputError(f"{path} is {what}, which bp does not read: save it as CSV, TSV, xlsx or Parquet")
    if start.startswith((b"PAR1\x15", b"PK\x03\x04")) or suffix in (".parquet", ".pq"):
        return "workbook" if start.startswith(b"PK") else "parquet"
    return "jsonl" if suffix in (".jsonl", ".ndjson") else "delimited"
