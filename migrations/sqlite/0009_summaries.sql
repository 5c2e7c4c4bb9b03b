-- What the scaler remembers of each function's last four weeks, as JSON. It is saved every few hours, and a scaler that
-- starts reads the rest from `demand`.
CREATE TABLE summaries (
    function TEXT PRIMARY KEY,
    saved_us BIGINT NOT NULL,
    summary TEXT NOT NULL
);
