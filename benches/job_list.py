"""The jobs that jobs.py times. To add one, add an entry to `JOBS`.

In SQL and in dfpipe's arguments, `{src}` stands for the input: a file, or a glob if there are several.
"""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl
from job_data import DATE, DECIMAL, FLAT, TIMESTAMP, WIDE, Columns, Input


@dataclass(frozen=True)
class Job:
    """One task, written for dfpipe and for each peer. dfpipe lands its rows in the table `landed`."""

    title: str
    target: float  # The lead over the fastest peer that dfpipe should have.
    input: Input
    output: Columns
    setup: str  # SQL that dfpipe runs once `landed` is created. It is not timed.
    command: tuple[str, ...]  # The arguments of the dfpipe process that is timed.
    # The peers' queries, whose rows are written as Parquet.
    duckdb: str
    clickhouse: str
    polars: Callable[[str], pl.LazyFrame]
    source_table: str | None = None  # A table that `setup` fills. The peers read its files instead of the input.


def declared(columns: Columns) -> str:
    return ", ".join(f"{column.name} {column.type.sql}" for column in columns)


def duckdb_scan(source: Input) -> str:
    types = "{" + ", ".join(f"{column.name}: '{column.type.sql}'" for column in source.columns) + "}"
    return {
        "ndjson": f"read_ndjson('{{src}}', columns = {types})",
        "csv": f"read_csv('{{src}}', columns = {types}, header = true, auto_detect = false)",
        "parquet": "read_parquet('{src}')",
    }[source.format]


def clickhouse_scan(source: Input) -> str:
    # Nullable columns are slower, so only those that hold NULLs are declared so.
    types = ", ".join(f"{c.name} Nullable({c.type.clickhouse})" if c.null_percent else f"{c.name} {c.type.clickhouse}"
                      for c in source.columns).replace("'", "''")
    return {
        "ndjson": f"file('{{src}}', JSONEachRow, '{types}')",
        "csv": f"file('{{src}}', CSVWithNames, '{types}')",
        "parquet": "file('{src}', Parquet)",
    }[source.format]


def polars_scan(source: Input, src: str) -> pl.LazyFrame:
    if source.format == "parquet":
        return pl.scan_parquet(src)
    schema = {column.name: column.type.polars for column in source.columns}
    if source.format == "csv":
        return pl.scan_csv(src, schema=schema)

    # As in peers.py, the types that JSON lacks are converted after the scan, times with a fixed format.
    decimals, timestamps, dates = ([c.name for c in source.columns if c.type == t] for t in (DECIMAL, TIMESTAMP, DATE))
    schema |= {name: pl.Float64() for name in decimals} | {name: pl.String() for name in timestamps + dates}
    return pl.scan_ndjson(src, schema=schema).with_columns(
        pl.col(decimals).cast(DECIMAL.polars),
        pl.col(timestamps).str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us"),
        pl.col(dates).str.to_date("%Y-%m-%d"))


def by_name(title: str, target: float, source: Input) -> Job:
    """A job that loads every column of the input through the table's default pipe."""
    return Job(title, target, source, source.columns, setup="", command=("load", "landed-STREAMING", "{src}"),
               duckdb=f"SELECT * FROM {duckdb_scan(source)}",
               clickhouse=f"SELECT * FROM {clickhouse_scan(source)}",
               polars=lambda src: polars_scan(source, src))


KEPT = tuple(c for c in FLAT if c.name in ("id", "customer_id", "score", "amount", "placed_at", "note"))
KEPT_NAMES = ", ".join(column.name for column in KEPT)
KEPT_PATHS = ", ".join(f"$1:{column.name}::{column.type.sql}" for column in KEPT)
FILTER = "region = 'EU' AND quantity > 20"


def filtering(title: str, target: float, setup: str, command: tuple[str, ...], source_table: str | None = None) -> Job:
    """A job that keeps six columns of the 4M Parquet rows that pass `FILTER`, which about a fifth do."""
    source = Input("flat", "parquet", FLAT, 4_000_000)
    return Job(title, target, source, KEPT, setup, command, source_table=source_table,
               duckdb=f"SELECT {KEPT_NAMES} FROM {duckdb_scan(source)} WHERE {FILTER}",
               clickhouse=f"SELECT {KEPT_NAMES} FROM {clickhouse_scan(source)} WHERE {FILTER}",
               polars=lambda src: polars_scan(source, src).filter(pl.col("region") == "EU", pl.col("quantity") > 20)
               .select(column.name for column in KEPT))


JOBS = {
    "json": by_name("2M JSON records by name", 1.6, Input("flat", "ndjson", FLAT, 2_000_000)),
    "wide": by_name("100,000 records of 200 columns by name", 1.3, Input("wide", "ndjson", WIDE, 100_000)),
    "csv": by_name("4M CSV rows by name", 1.2, Input("flat", "csv", FLAT, 4_000_000)),
    "gzip": by_name("2M JSON records by name, in gzip", 1.0, Input("packed", "ndjson", FLAT, 2_000_000, gzip=True)),
    "files": by_name("5,000 files of 40 records", 1.3, Input("small", "ndjson", FLAT, 200_000, rows_per_file=40)),
    "parquet": filtering(
        "4M Parquet rows through a filtering pipe", 0.6, command=("load", "eu_orders", "{src}"),
        setup=f"""
            CREATE PIPE eu_orders AS COPY INTO landed ({KEPT_NAMES}) FROM (
              SELECT {KEPT_PATHS} FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING'))
              WHERE $1:region::STRING = 'EU' AND $1:quantity::BIGINT > 20)"""),
    "stream": filtering(
        "4M rows of a stream through a filtering pipeline", 0.6, command=("drain", "eu_orders"), source_table="orders",
        setup=f"""
            CREATE TABLE orders ({declared(FLAT)});
            CREATE STREAM new_orders ON TABLE orders APPEND_ONLY = TRUE;
            CREATE EXTERNAL TABLE orders_file STORED AS PARQUET LOCATION '{{src}}';
            INSERT INTO orders SELECT * FROM orders_file;
            CREATE SOURCE arrivals WITH (connector = 'stream', stream = 'new_orders');
            CREATE SINK kept WITH (connector = 'iceberg', table = 'landed');
            CREATE STREAMING PIPELINE eu_orders AS INSERT INTO kept
            SELECT {KEPT_NAMES} FROM arrivals WHERE {FILTER}"""),
}
