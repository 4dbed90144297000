-- Each run that has ended, with what it used. `body` is the run as packed JSON, and the other columns repeat
-- what queries need of it. `job` is null for a job that only a scheduler's accounting knows.
CREATE TABLE runs (
    id           INTEGER PRIMARY KEY,
    job          INTEGER,
    cluster      TEXT NOT NULL,
    native_id    TEXT,
    user         TEXT NOT NULL,
    -- For a job that never ran, this is its end.
    started_at   INTEGER NOT NULL,
    ended_at     INTEGER NOT NULL,
    idle_seconds INTEGER NOT NULL,
    -- When to ask the cluster's accounting about the run.
    due_at       INTEGER,
    body         BLOB NOT NULL
) STRICT;
CREATE INDEX runs_by_job ON runs (job) WHERE job IS NOT NULL;
CREATE INDEX runs_by_native_id ON runs (cluster, native_id);
CREATE INDEX runs_by_end ON runs (ended_at, started_at);
CREATE INDEX runs_imported ON runs (ended_at, user) WHERE job IS NULL;
CREATE INDEX runs_by_waste ON runs (idle_seconds, ended_at, user) WHERE idle_seconds >= 10;
CREATE INDEX runs_due ON runs (cluster, due_at) WHERE due_at IS NOT NULL;

-- A run's steps and samples, as packed JSON. They are apart from the runs so that no report loads them.
CREATE TABLE run_details (
    run     INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    steps   BLOB,
    samples BLOB
) STRICT;

-- The sums over the runs of each day and each month, which outlive the runs. `span` is 20261231 for a
-- day, and 20261200 for a month.
CREATE TABLE totals (
    span      INTEGER NOT NULL,
    user      TEXT NOT NULL,
    account   TEXT NOT NULL,
    cluster   TEXT NOT NULL,
    partition TEXT NOT NULL,
    sums      TEXT NOT NULL,
    PRIMARY KEY (span, user, account, cluster, partition)
) STRICT, WITHOUT ROWID;

-- What users are told without asking, as JSON.
CREATE TABLE notices (
    id   INTEGER PRIMARY KEY AUTOINCREMENT,
    job  INTEGER NOT NULL,
    uid  INTEGER NOT NULL,
    at   INTEGER NOT NULL,
    once TEXT UNIQUE,
    body TEXT NOT NULL
) STRICT;

-- The notices that one of the site's receivers has failed to take.
CREATE TABLE notice_retries (
    notice   INTEGER NOT NULL REFERENCES notices ON DELETE CASCADE,
    receiver TEXT NOT NULL,
    tries    INTEGER NOT NULL,
    due_at   INTEGER NOT NULL,
    PRIMARY KEY (notice, receiver)
) STRICT, WITHOUT ROWID;

-- How far each piece of background work has come, as JSON.
CREATE TABLE bookmarks (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT, WITHOUT ROWID;
-- The jobs after this id may have ended before there was a table for their runs.
INSERT INTO bookmarks SELECT 'counted_jobs', '0' FROM jobs LIMIT 1;
