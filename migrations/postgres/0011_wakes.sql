-- Each time that a function woke, with the cause as JSON.
CREATE TABLE wakes (
    function TEXT NOT NULL,
    woke_us BIGINT NOT NULL,
    cause TEXT NOT NULL,
    PRIMARY KEY (function, woke_us)
);
CREATE INDEX wakes_by_time ON wakes (woke_us);

-- The version of a deployed function that `preheat rollback` returns to.
ALTER TABLE deployments ADD COLUMN previous_spec TEXT NOT NULL DEFAULT '';
ALTER TABLE deployments ADD COLUMN previous_deployed_us BIGINT NOT NULL DEFAULT 0;
