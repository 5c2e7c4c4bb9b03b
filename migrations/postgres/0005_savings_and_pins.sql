ALTER TABLE demand ADD COLUMN cold_starts BIGINT NOT NULL DEFAULT 0;

-- 1 for the checkpoint that the scaler must use as it is. At most one has it.
ALTER TABLE models ADD COLUMN pinned BIGINT NOT NULL DEFAULT 0;

-- What the scaler's plans have saved, and would have saved in shadow mode, as JSON.
CREATE TABLE savings (
    function TEXT PRIMARY KEY,
    savings TEXT NOT NULL
);
