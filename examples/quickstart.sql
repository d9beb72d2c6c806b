CREATE TABLE menu (sku STRING PRIMARY KEY RELY, item STRING, price NUMBER(6,2));
INSERT INTO menu VALUES ('E1', 'espresso', 2.40), ('F2', 'flat white', 3.90), ('C7', 'cardamom bun', 4.10);

CREATE FUNCTION zone_of(shop STRING) RETURNS STRING
AS $$ DECODE(shop, 'lisbon', 'Europe/Lisbon', 'osaka', 'Asia/Tokyo', 'UTC') $$;

CREATE TABLE sales (shop STRING, sold_at TIMESTAMP_TZ, item STRING, total NUMBER(10,2));

CREATE MATERIALIZED VIEW takings REFRESH USING INSERT ONLY AS
  SELECT item, COUNT(*) AS sales, SUM(total) AS total FROM sales GROUP BY item;

CREATE PIPE receipts AS COPY INTO sales (shop, sold_at, item, total) FROM (
  SELECT s.shop, CONVERT_TIMEZONE(zone_of(s.shop), s.sold_at), m.item, s.qty * m.price
  FROM (SELECT r.$1:shop::STRING AS shop, r.$1:at::TIMESTAMP AS sold_at,
               l.value:sku::STRING AS sku, l.value:qty::INT AS qty
        FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')) r, LATERAL FLATTEN(input => r.$1:lines) l) s
  LEFT OUTER JOIN menu m ON s.sku = m.sku
  WHERE m.sku IS NOT NULL AND s.qty > 0);
