-- Functions deployed over the API. spec is the JSON that was sent.
CREATE TABLE deployments (
    function TEXT PRIMARY KEY,
    spec TEXT NOT NULL,
    created_us BIGINT NOT NULL,
    deployed_us BIGINT NOT NULL
);

-- sealed is encrypted with a key that is not in the database.
CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
);

-- Calls that were accepted for later. request and reply are JSON heads.
-- due_us is when a gateway may next take the call, and NULL for a dead letter.
-- With a reply, only the callback is left to do. failure says why the last attempt failed.
CREATE TABLE async_calls (
    id BIGINT PRIMARY KEY,
    function TEXT NOT NULL,
    call_id TEXT NOT NULL,
    accepted_us BIGINT NOT NULL,
    due_us BIGINT,
    attempts BIGINT NOT NULL,
    failure TEXT,
    callback TEXT,
    request TEXT NOT NULL,
    reply TEXT,
    request_body BLOB NOT NULL,
    reply_body BLOB
);
CREATE INDEX async_calls_by_function ON async_calls (function, due_us);
CREATE INDEX async_calls_by_due ON async_calls (due_us, function);
