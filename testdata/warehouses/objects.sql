-- One of every kind of object. crates/pipes/tests/pipes/stored_warehouses.rs feeds them.
CREATE SCHEMA depot;

CREATE FUNCTION doubled(n INT) RETURNS INT AS 'n * 2';
CREATE FUNCTION shouted(word STRING) RETURNS STRING LANGUAGE JAVASCRIPT AS 'return WORD.toUpperCase()';

CREATE TABLE depot.every_type (
  flag BOOLEAN, whole INT NOT NULL DEFAULT 7, exact NUMBER(5,2), rough FLOAT, word VARCHAR(5), raw BINARY, day DATE,
  clock TIME, wall TIMESTAMP_NTZ, instant TIMESTAMP_LTZ, zoned TIMESTAMP_TZ, anything VARIANT, list ARRAY, pairs OBJECT);
INSERT INTO depot.every_type (flag, exact, rough, word, raw, day, clock, wall, instant, zoned, anything, list, pairs)
SELECT TRUE, 1.25, 0.5, 'köln', 'C0DE', '2026-03-01', '12:30:00', '2026-03-01 12:30:00', '2026-03-01 12:30:00 +01:00',
       '2026-03-01 12:30:00 +05:45', PARSE_JSON('null'), [1, 'a'], {'k': 2};

-- A dimension, with rewritten rows and a stream over them.
CREATE TABLE parities (remainder INT PRIMARY KEY RELY, word STRING) MAX_FOLLOWER_LAG = '36500 days';
INSERT INTO parities VALUES (0, 'even'), (1, 'uneven');
CREATE STREAM parity_changes ON TABLE parities;
UPDATE parities SET word = 'odd' WHERE remainder = 1;

-- A pipe into a partitioned table, and its followers.
CREATE TABLE t (id INT, twice INT, parity STRING) PARTITION BY (parity) MAX_FOLLOWER_LAG = '36500 days';
CREATE PIPE p AS COPY INTO t (id, twice, parity) FROM (
  SELECT r.$1:id::INT, doubled(r.$1:id::INT), shouted(d.word)
  FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) r LEFT OUTER JOIN parities d ON r.$1:id::INT % 2 = d.remainder);
CREATE MATERIALIZED VIEW totals REFRESH USING INSERT ONLY AS
  SELECT parity, COUNT(*) AS n, SUM(twice) AS total, MAX(id) AS highest, ROUND(VAR_POP(id), 2) AS spread,
         APPROX_COUNT_DISTINCT(id) AS different
  FROM t GROUP BY parity;
CREATE VIEW evens AS SELECT id FROM t WHERE parity = 'EVEN';
CREATE STREAM new_evens ON VIEW evens APPEND_ONLY = TRUE;
CREATE TABLE taken_evens (id INT);

-- A pipe for files of other formats, into a partitioned Parquet table.
CREATE TABLE by_kind (id INT, kind STRING) PARTITION BY (kind)
  WITH (format = 'parquet', location = 'stored://bucket/by_kind');
CREATE PIPE kinds AS COPY INTO by_kind (id, kind) FROM (
  SELECT $1:id::INT, $1:kind::STRING FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')));

-- A pipeline from each kind of source.
CREATE SOURCE folder (id INT) WITH (connector = 'files', path = 'stored://bucket/watched');
CREATE SINK plain WITH (connector = 'parquet', path = 'stored://bucket/plain', table = 'from_folder');
CREATE STREAMING PIPELINE watch AS INSERT INTO plain SELECT id FROM folder;

CREATE SINK messages WITH (connector = 'iceberg', table = 'from_topic');
CREATE STREAMING PIPELINE consume AS INSERT INTO messages SELECT id FROM topic;

CREATE STREAM new_rows ON TABLE t APPEND_ONLY = TRUE;
CREATE SOURCE arrivals WITH (connector = 'stream', stream = 'new_rows');
CREATE SINK copies WITH (connector = 'iceberg', table = 'from_stream');
CREATE STREAMING PIPELINE follow AS INSERT INTO copies SELECT id FROM arrivals;
