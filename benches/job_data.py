"""Seeded inputs for jobs.py: flat rows of mixed types, as NDJSON, CSV or Parquet."""

import shutil
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import duckdb
import polars as pl


@dataclass(frozen=True)
class Type:
    """A column type as each engine spells it."""

    sql: str  # For dfpipe and DuckDB.
    clickhouse: str
    polars: pl.DataType
    # The DuckDB expression that is compared, for the column `{}`. It is the same whichever engine wrote the file.
    compared: str


INT = Type("BIGINT", "Int64", pl.Int64(), "{}::BIGINT")
# ClickHouse's fast parser may miss a float's last bit. The data has three decimal places.
FLOAT = Type("DOUBLE", "Float64", pl.Float64(), "round({} * 1000)::BIGINT")
DECIMAL = Type("DECIMAL(12,2)", "Decimal(12,2)", pl.Decimal(12, 2), "{}::DECIMAL(12,2)")
BOOLEAN = Type("BOOLEAN", "Bool", pl.Boolean(), "{}::BOOLEAN")
TIMESTAMP = Type("TIMESTAMP", "DateTime64(6, 'UTC')", pl.Datetime("us"), "epoch_us({})")
DATE = Type("DATE", "Date32", pl.Date(), "{}::DATE")
TEXT = Type("STRING", "String", pl.String(), "{}::STRING")


@dataclass(frozen=True)
class Column:
    """A column, and how its values are generated."""

    name: str
    type: Type
    # A DuckDB expression of the row's number `i` and of `{random}`, a non-negative integer.
    value: str
    null_percent: int = 0

    def expression(self) -> str:
        """The column's values. They are seeded by its name, and do not depend on the number of threads."""
        random = f"(hash(hash(i, '{self.name}')) >> 1)::BIGINT"
        value = f"({self.value.format(random=random)})::{self.type.sql}"
        return f"CASE WHEN hash({random}) % 100 >= {self.null_percent} THEN {value} END AS {self.name}"


Columns = tuple[Column, ...]

FLAT: Columns = (
    Column("id", INT, "i"),
    Column("customer_id", INT, "{random} % 1000000"),
    Column("quantity", INT, "1 + {random} % 100", null_percent=5),
    Column("score", FLOAT, "{random} % 1000000 / 1000", null_percent=10),
    Column("amount", DECIMAL, "{random} % 1000000 / 100"),
    Column("paid", BOOLEAN, "{random} % 4 > 0"),
    Column("placed_at", TIMESTAMP, "TIMESTAMP '2026-10-09' + to_seconds(i // 20 + {random} % 60)"),
    Column("due_on", DATE, "DATE '2026-10-09' + ({random} % 365)::INT"),
    Column("region", TEXT, "['EU', 'US', 'APAC', 'LATAM'][1 + {random} % 4]"),
    Column("note", TEXT, "['leave at door', 'gift', 'fragile, ring twice'][1 + {random} % 3]"
                         " || ' ref ' || left(md5({random}::STRING), 20)", null_percent=10),
)
WIDE: Columns = tuple(replace(column, name=f"{column.name}_{copy}") for copy in range(20) for column in FLAT)

COPY_OPTIONS = {"ndjson": "FORMAT json", "csv": "FORMAT csv, HEADER", "parquet": "FORMAT parquet, COMPRESSION zstd"}


@dataclass(frozen=True)
class Input:
    """The files that a job reads. They are cached by name, so jobs may share them."""

    name: str
    format: str
    columns: Columns
    rows: int
    # Splits NDJSON into files of this many records. The scale then changes their number, not their size.
    rows_per_file: int | None = None
    gzip: bool = False

    def ensure(self, data: Path, scale: float) -> Path:
        """Write the files under `data` unless they are there, and return their folder."""
        folder = data / f"{self.name}-{self.format}-x{scale:g}"
        if not folder.exists():
            partial = folder.with_name(f"{folder.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            file = partial / f"{self.name}.{self.format}{'.gz' if self.gzip else ''}"
            values = ", ".join(column.expression() for column in self.columns)
            with duckdb.connect() as db:
                db.execute("SET enable_progress_bar = false")
                db.execute(f"COPY (SELECT {values} FROM range({max(1, round(self.rows * scale))}) AS r(i))"
                           f" TO '{file}' ({COPY_OPTIONS[self.format]})")
            if self.rows_per_file:
                split(file, self.rows_per_file)
            partial.rename(folder)
        return folder


def split(file: Path, lines_per_file: int) -> None:
    """Replace a text file with numbered parts."""
    with file.open("rb") as lines:
        for number, part in enumerate(iter(lambda: b"".join(islice(lines, lines_per_file)), b"")):
            file.with_stem(f"{file.stem}-{number:06}").write_bytes(part)
    file.unlink()
