"""The four workloads on other engines, each in its fastest form: a declared schema, zstd level 1.

Each of `PEERS` takes (workload, input file, dimension folder, output file) and writes Parquet.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polars import LazyFrame

Peer = Callable[[str, Path, Path, Path], None]

DUCKDB = {
    "readings": """
        SELECT device_id, local_ts, r.tag AS tag_id, tag_name, unit, r.v AS v
        FROM (SELECT device_id, unnest(readings) AS r,
                timezone(CASE site WHEN 'ber' THEN 'Europe/Berlin' WHEN 'sfo' THEN 'America/Los_Angeles'
                         ELSE 'UTC' END, to_timestamp(epoch(ts))) AS local_ts
              FROM read_ndjson('{src}', columns={{device_id: 'TEXT', site: 'TEXT', ts: 'TIMESTAMP',
                readings: 'STRUCT(tag TEXT, v DOUBLE)[]'}}))
        JOIN '{data}/tags.parquet' t ON r.tag = t.tag_id WHERE r.v >= 0""",
    "orders": """
        SELECT order_id, customer.id AS customer_id, customer.address.zip AS zip, amount, placed_at
        FROM read_ndjson('{src}', columns={{order_id: 'TEXT', customer: 'STRUCT(id BIGINT, address STRUCT(zip TEXT))',
          status: 'TEXT', region: 'TEXT', amount: 'DECIMAL(12,2)', placed_at: 'TIMESTAMP'}})
        WHERE region = 'EU' AND status = 'paid'""",
    "clicks": """
        SELECT click_id, ts, s.user_id, tier, category, city, currency
        FROM read_ndjson('{src}', columns={{click_id: 'BIGINT', user_id: 'BIGINT', sku: 'TEXT', store_id: 'BIGINT',
          country: 'TEXT', ts: 'TIMESTAMP'}}) s
        LEFT JOIN '{data}/users.parquet' u ON s.user_id = u.user_id
        LEFT JOIN '{data}/products.parquet' p ON s.sku = p.sku
        LEFT JOIN '{data}/stores.parquet' st ON s.store_id = st.store_id
        LEFT JOIN '{data}/countries.parquet' c ON s.country = c.code""",
    "events": """
        SELECT f[1]::TIMESTAMP AS ts, f[2] AS event_type, json::TEXT AS payload
        FROM (SELECT json, json_extract_string(json, ['ts', 'event_type']) AS f FROM read_ndjson_objects('{src}'))
        WHERE f[2] IN ('click', 'purchase')""",
}

CLICKHOUSE = {
    "readings": """
        SELECT device_id, local_ts, t.tag_id AS tag_id, tag_name, unit, r.v AS v
        FROM (SELECT device_id, readings, toDateTime64(ts + multiIf(
                site = 'ber', timezoneOffset(toTimezone(ts, 'Europe/Berlin')),
                site = 'sfo', timezoneOffset(toTimezone(ts, 'America/Los_Angeles')), 0), 6, 'UTC') AS local_ts
              FROM file('{src}', JSONEachRow, 'device_id String, site String, ts DateTime(\\'UTC\\'),
                readings Array(Tuple(tag String, v Float64))')) s
        ARRAY JOIN readings AS r
        JOIN file('{data}/tags.parquet') t ON r.tag = t.tag_id WHERE r.v >= 0""",
    "orders": """
        SELECT order_id, customer.id AS customer_id, customer.address.zip AS zip, amount, placed_at
        FROM file('{src}', JSONEachRow, 'order_id String, customer Tuple(id Int64, address Tuple(zip String)),
          status String, region String, amount Decimal(12,2), placed_at DateTime64(6, \\'UTC\\')')
        WHERE region = 'EU' AND status = 'paid'""",
    "clicks": """
        SELECT click_id, ts, s.user_id AS user_id, tier, category, city, currency
        FROM file('{src}', JSONEachRow, 'click_id Int64, user_id Int64, sku String, store_id Int64,
          country String, ts DateTime64(6, \\'UTC\\')') s
        LEFT ANY JOIN file('{data}/users.parquet') u ON s.user_id = u.user_id
        LEFT ANY JOIN file('{data}/products.parquet') p ON s.sku = p.sku
        LEFT ANY JOIN file('{data}/stores.parquet') st ON s.store_id = st.store_id
        LEFT ANY JOIN file('{data}/countries.parquet') c ON s.country = c.code""",
    "events": """
        SELECT toDateTime64(f.1, 6, 'UTC') AS ts, f.2 AS event_type, line AS payload
        FROM (SELECT line, JSONExtract(line, 'Tuple(ts String, event_type String)') AS f
              FROM file('{src}', LineAsString))
        WHERE f.2 IN ('click', 'purchase')""",
}

DATAFUSION = {
    "readings": """
        SELECT device_id, local_ts, t.tag_id, tag_name, unit, s.r['v'] AS v
        FROM (SELECT device_id, unnest(readings) AS r, CASE site
                WHEN 'ber' THEN to_local_time(ts AT TIME ZONE 'UTC' AT TIME ZONE 'Europe/Berlin')
                WHEN 'sfo' THEN to_local_time(ts AT TIME ZONE 'UTC' AT TIME ZONE 'America/Los_Angeles')
                ELSE ts END AS local_ts FROM src) s
        JOIN tags t ON s.r['tag'] = t.tag_id WHERE s.r['v'] >= 0""",
    "orders": """
        SELECT order_id, customer['id'] AS customer_id, customer['address']['zip'] AS zip, amount, placed_at
        FROM src WHERE region = 'EU' AND status = 'paid'""",
    "clicks": """
        SELECT click_id, ts, s.user_id, tier, category, city, currency FROM countries c
        RIGHT JOIN (SELECT s.*, city FROM stores st
        RIGHT JOIN (SELECT s.*, category FROM products p
        RIGHT JOIN (SELECT s.*, tier FROM users u RIGHT JOIN src s ON s.user_id = u.user_id) s
          ON s.sku = p.sku) s ON s.store_id = st.store_id) s ON s.country = c.code""",
}


def write_duckdb(query: str, out: Path) -> None:
    import duckdb

    duckdb.connect().execute(
        "SET preserve_insertion_order = false; SET enable_progress_bar = false;"
        f"COPY ({query}) TO '{out}' (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1)")


def write_clickhouse(query: str, out: Path) -> None:
    import chdb

    chdb.query(  # type: ignore[no-untyped-call, unused-ignore]
        f"INSERT INTO FUNCTION file('{out}', Parquet) {query} SETTINGS join_use_nulls = 1,"
        " output_format_parquet_compression_method = 'zstd', output_format_compression_level = 1,"
        " output_format_parquet_write_bloom_filter = 0, date_time_input_format = 'basic'")


def write_polars(frame: "LazyFrame", out: Path) -> None:
    frame.sink_parquet(out, compression="zstd", compression_level=1, maintain_order=False)


def duckdb(workload: str, src: Path, data: Path, out: Path) -> None:
    write_duckdb(DUCKDB[workload].format(src=src, data=data), out)


def clickhouse(workload: str, src: Path, data: Path, out: Path) -> None:
    write_clickhouse(CLICKHOUSE[workload].format(src=src, data=data), out)


def polars(workload: str, src: Path, data: Path, out: Path) -> None:
    import polars as pl

    text, whole, col = pl.String, pl.Int64, pl.col

    def time(name: str) -> pl.Expr:
        return col(name).str.to_datetime("%Y-%m-%d %H:%M:%S", time_unit="us")

    def local(zone: str) -> pl.Expr:
        return col("ts").dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt.replace_time_zone(None)

    def dimension(name: str) -> pl.LazyFrame:
        return pl.scan_parquet(data / f"{name}.parquet")

    if workload == "readings":
        element = pl.Struct({"tag": text, "v": pl.Float64})
        frame = (
            pl.scan_ndjson(src, schema={"device_id": text, "site": text, "ts": text, "readings": pl.List(element)})
            .with_columns(time("ts"))
            .select("device_id", "readings", local_ts=pl.when(col("site") == "ber").then(local("Europe/Berlin"))
                    .when(col("site") == "sfo").then(local("America/Los_Angeles")).otherwise("ts"))
            .explode("readings").unnest("readings").filter(col("v") >= 0).rename({"tag": "tag_id"})
            .join(dimension("tags"), on="tag_id"))
    elif workload == "orders":
        customer = pl.Struct({"id": whole, "address": pl.Struct({"zip": text})})
        frame = (
            pl.scan_ndjson(src, schema={"order_id": text, "customer": customer, "status": text, "region": text,
                                        "amount": pl.Float64, "placed_at": text})
            .filter(col("region") == "EU", col("status") == "paid")
            .select("order_id", time("placed_at"), col("amount").cast(pl.Decimal(12, 2)),
                    customer_id=col("customer").struct["id"], zip=col("customer").struct["address"].struct["zip"]))
    elif workload == "clicks":
        frame = (
            pl.scan_ndjson(src, schema={"click_id": whole, "user_id": whole, "sku": text, "store_id": whole,
                                        "country": text, "ts": text})
            .join(dimension("users"), on="user_id", how="left").join(dimension("products"), on="sku", how="left")
            .join(dimension("stores"), on="store_id", how="left")
            .join(dimension("countries"), left_on="country", right_on="code", how="left")
            .select("click_id", time("ts"), "user_id", "tier", "category", "city", "currency"))
    else:
        fields = col("line").str.json_decode(pl.Struct({"ts": text, "event_type": text}))
        frame = (
            pl.scan_lines(src).select(payload="line", f=fields).unnest("f")
            .filter(col("event_type").is_in(["click", "purchase"])).with_columns(time("ts")))
    write_polars(frame, out)


def datafusion(workload: str, src: Path, data: Path, out: Path) -> None:
    import datafusion
    import pyarrow as pa

    text, whole, time = pa.string(), pa.int64(), pa.timestamp("us")
    schemas = {
        "readings": {"device_id": text, "site": text, "ts": time,
                     "readings": pa.list_(pa.struct({"tag": text, "v": pa.float64()}))},
        "orders": {"order_id": text, "customer": pa.struct({"id": whole, "address": pa.struct({"zip": text})}),
                   "status": text, "region": text, "amount": pa.decimal128(12, 2), "placed_at": time},
        "clicks": {"click_id": whole, "user_id": whole, "sku": text, "store_id": whole, "country": text, "ts": time},
    }
    if workload not in schemas:
        raise NotImplementedError("it cannot keep the raw record")
    ctx = datafusion.SessionContext()
    ctx.register_json("src", src, schema=pa.schema(schemas[workload]), file_extension=".ndjson")
    for table in data.glob("*.parquet"):
        ctx.register_parquet(table.stem, table)
    ctx.sql(f"COPY ({DATAFUSION[workload]}) TO '{out}' STORED AS PARQUET"
            " OPTIONS ('format.compression' 'zstd(1)')").collect()


PEERS: dict[str, Peer] = {"duckdb": duckdb, "clickhouse": clickhouse, "polars": polars, "datafusion": datafusion}
