-- How many gateways the writer shared the slot with, itself included. covered_us is its share of the time.
-- Until so many have written, the slot is a gap.
ALTER TABLE coverage ADD COLUMN gateways BIGINT NOT NULL DEFAULT 1;

-- What the scaler has to say of a service that another platform runs. An empty function is about all.
CREATE TABLE notices (
    function TEXT PRIMARY KEY,
    notice TEXT NOT NULL
);
