CREATE TABLE revenue (day date, country text, orders bigint, total numeric, PRIMARY KEY (day, country));
