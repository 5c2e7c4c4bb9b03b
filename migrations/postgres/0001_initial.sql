-- Columns ending in _us are microseconds: since the Unix epoch for instants, plain for lengths.

CREATE TABLE invocations (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    function TEXT NOT NULL,
    arrived_us BIGINT NOT NULL,
    wait_us BIGINT NOT NULL,
    duration_us BIGINT NOT NULL,
    status BIGINT NOT NULL,
    outcome TEXT NOT NULL,
    cold_start BIGINT NOT NULL,
    instance BIGINT
);

-- Calls that got no row in invocations, counted when the rows around them were written.
CREATE TABLE unrecorded_calls (
    counted_us BIGINT NOT NULL,
    function TEXT NOT NULL,
    calls BIGINT NOT NULL
);
CREATE INDEX unrecorded_calls_by_time ON unrecorded_calls (counted_us);

-- One row per run of a gateway. last_batch lets it retry a write whose reply was lost.
CREATE TABLE writers (
    writer BIGINT PRIMARY KEY,
    last_batch BIGINT NOT NULL,
    seen_us BIGINT NOT NULL
);

-- A slot without a row here is a gap. With one, a function without a row in demand had none.
CREATE TABLE coverage (
    slot_start_us BIGINT NOT NULL,
    writer BIGINT NOT NULL,
    slot_us BIGINT NOT NULL,
    covered_us BIGINT NOT NULL,
    written_us BIGINT NOT NULL,
    PRIMARY KEY (slot_start_us, writer)
);

CREATE TABLE demand (
    slot_start_us BIGINT NOT NULL,
    writer BIGINT NOT NULL,
    function TEXT NOT NULL,
    arrivals BIGINT NOT NULL,
    finished BIGINT NOT NULL,
    busy_us BIGINT NOT NULL,
    peak BIGINT NOT NULL,
    late BIGINT NOT NULL,
    running BIGINT NOT NULL,
    queue BIGINT NOT NULL,
    warm BIGINT NOT NULL,
    start_time_us BIGINT NOT NULL,
    PRIMARY KEY (slot_start_us, writer, function)
);

-- settings and status are JSON.
CREATE TABLE functions (
    function TEXT PRIMARY KEY,
    settings TEXT NOT NULL,
    status TEXT,
    registered_us BIGINT NOT NULL
);

-- plan is JSON.
CREATE TABLE plans (
    function TEXT PRIMARY KEY,
    made_us BIGINT NOT NULL,
    plan TEXT NOT NULL
);
CREATE INDEX plans_by_time ON plans (made_us);

-- detail is JSON.
CREATE TABLE decisions (
    function TEXT NOT NULL,
    slot_start_us BIGINT NOT NULL,
    warm BIGINT NOT NULL,
    reason TEXT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (function, slot_start_us)
);
CREATE INDEX decisions_by_time ON decisions (slot_start_us);

-- set_aside says why a checkpoint could not be used.
CREATE TABLE models (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    saved_us BIGINT NOT NULL,
    weights BYTEA NOT NULL,
    set_aside TEXT
);
