-- `sqlite/upgrade.rs` fills what this adds, and then drops the columns and tables that it replaces.
ALTER TABLE jobs ADD COLUMN packed BLOB NOT NULL DEFAULT x'';

-- Scripts and environments as packed JSON. Equal ones are stored once.
CREATE TABLE texts (
    id     INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    packed BLOB NOT NULL
) STRICT;

-- What each job asked for. `packed` is the rest of the request, as packed JSON.
ALTER TABLE requests RENAME TO old_requests;
CREATE TABLE requests (
    job         INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    script      INTEGER NOT NULL REFERENCES texts,
    environment INTEGER NOT NULL REFERENCES texts,
    packed      BLOB NOT NULL
) STRICT;
CREATE INDEX requests_by_script ON requests (script);
CREATE INDEX requests_by_environment ON requests (environment);

-- What lists of jobs are searched and sorted by. The states below 5 are the unfinished ones, and a
-- time is 0 until the job has it.
CREATE TABLE list_entries (
    id         INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    uid        INTEGER NOT NULL,
    user       TEXT NOT NULL,
    words      TEXT NOT NULL,
    clusters   TEXT NOT NULL,
    exposed_on TEXT NOT NULL,
    state      INTEGER NOT NULL,
    is_stale   INTEGER NOT NULL,
    array_id   INTEGER,
    started_at INTEGER NOT NULL,
    ended_at   INTEGER NOT NULL
) STRICT;
CREATE INDEX list_entries_by_uid ON list_entries (uid, id);
CREATE INDEX list_entries_by_uid_and_end ON list_entries (uid, ended_at, id);
CREATE INDEX list_entries_by_user ON list_entries (user, id);
CREATE INDEX list_entries_by_array ON list_entries (array_id, id) WHERE array_id IS NOT NULL;
CREATE INDEX list_entries_unfinished ON list_entries (id) WHERE state < 5;
CREATE INDEX list_entries_unfinished_by_uid ON list_entries (uid, id) WHERE state < 5;
CREATE INDEX list_entries_stale_by_uid ON list_entries (uid, id) WHERE is_stale = 1;
