CREATE TABLE events (event INT, member STRING, plan STRING, city STRING, changed TIMESTAMP_NTZ);

CREATE PIPE signups AS COPY INTO events (event, member, plan, city, changed) FROM (
  SELECT $1:event::INT, $1:member.id::STRING, $1:member.plan::STRING, $1:member.city::STRING, $1:at::TIMESTAMP_NTZ
  FROM TABLE(DATA_SOURCE(TYPE => 'STREAMING')));

CREATE TABLE plans AS
  SELECT * FROM (VALUES ('trial', 0), ('basic', 5), ('student', 3), ('family', 12)) v (plan, price);
