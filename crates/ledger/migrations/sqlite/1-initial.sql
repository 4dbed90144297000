-- `body` is the job as JSON. The other columns repeat what queries need of it.
CREATE TABLE jobs (
    id        INTEGER PRIMARY KEY,
    closed    INTEGER NOT NULL,
    ended_at  INTEGER,
    -- For an array, the id of its last task. The ids between are its tasks', made or not.
    last_task INTEGER,
    body      TEXT NOT NULL
) STRICT;
CREATE INDEX jobs_by_age ON jobs (closed, ended_at);
CREATE INDEX arrays ON jobs (last_task) WHERE last_task IS NOT NULL;

-- Scripts and environments, apart from the jobs so that no listing loads them.
CREATE TABLE requests (
    job  INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE events (
    job     INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    seq     INTEGER NOT NULL,
    at_ms   INTEGER NOT NULL,
    state   TEXT,
    message TEXT NOT NULL,
    PRIMARY KEY (job, seq)
) STRICT, WITHOUT ROWID;

-- Every CLUSTER:NATIVE_ID that a job has had.
CREATE TABLE native_ids (
    cluster   TEXT NOT NULL,
    native_id TEXT NOT NULL,
    job       INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    PRIMARY KEY (cluster, native_id, job)
) STRICT, WITHOUT ROWID;
CREATE INDEX native_ids_by_job ON native_ids (job);

CREATE TABLE idempotency_keys (
    job    INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    uid    INTEGER NOT NULL,
    key    TEXT NOT NULL,
    digest TEXT NOT NULL,
    UNIQUE (uid, key)
) STRICT;

-- What was last known of each cluster, as JSON.
CREATE TABLE clusters (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

-- The highest id ever given. It outlives its job, so that no id is given twice.
CREATE TABLE last_id (id INTEGER NOT NULL) STRICT;
INSERT INTO last_id VALUES (0);
