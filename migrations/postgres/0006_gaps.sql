-- Time within a covered slot in which one function's calls could not be counted.
CREATE TABLE gaps (
    slot_start_us BIGINT NOT NULL,
    writer BIGINT NOT NULL,
    function TEXT NOT NULL,
    unwatched_us BIGINT NOT NULL,
    PRIMARY KEY (slot_start_us, writer, function)
);

-- For a row of coverage that one of several gateways wrote: its name, and as JSON the names of all that own
-- functions. A reader can then tell whose functions a missing report would have had.
CREATE TABLE shares (
    slot_start_us BIGINT NOT NULL,
    writer BIGINT NOT NULL,
    gateway TEXT NOT NULL,
    owners TEXT NOT NULL,
    PRIMARY KEY (slot_start_us, writer)
);
