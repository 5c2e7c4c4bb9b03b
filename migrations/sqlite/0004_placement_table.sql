-- The aggregator's Q-table, as JSON. There is one row.
CREATE TABLE placement_table (
    id BIGINT PRIMARY KEY,
    content TEXT NOT NULL
);
