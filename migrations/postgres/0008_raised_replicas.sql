-- The OpenFaaS functions whose replicas the scaler has raised, so that it can lower them again after a crash.
CREATE TABLE raised_replicas (
    function TEXT NOT NULL,
    namespace TEXT NOT NULL,
    raised_from BIGINT NOT NULL,
    raised_to BIGINT NOT NULL,
    PRIMARY KEY (function, namespace)
);
