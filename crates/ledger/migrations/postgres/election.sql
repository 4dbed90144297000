-- The tables by which daemons choose a leader. Daemons of different versions use them together, so
-- they must stay as they are.

-- This table has one row.
CREATE TABLE ledger (
    only_row       BOOLEAN PRIMARY KEY DEFAULT true CHECK (only_row),
    -- The format of the other tables, or 0 before the first leader has made them.
    format         BIGINT NOT NULL DEFAULT 0,
    -- A daemon has seen a commit that the database no longer has.
    has_gap        BOOLEAN NOT NULL DEFAULT false,
    -- Any gap before this epoch has been dealt with.
    complete_since BIGINT NOT NULL DEFAULT (extract(epoch FROM clock_timestamp()) * 1000)::bigint,
    -- The jobs have been moved to a file, so what is here is out of date.
    is_moved       BOOLEAN NOT NULL DEFAULT false
);
INSERT INTO ledger DEFAULT VALUES;

-- Each time that a daemon has led. The epoch is the time of the takeover in milliseconds, so a database
-- that has lost its last commits does not give out an epoch again.
CREATE TABLE terms (
    epoch   BIGINT PRIMARY KEY,
    daemon  TEXT NOT NULL,
    commits BIGINT NOT NULL DEFAULT 0,
    is_over BOOLEAN NOT NULL DEFAULT false
);
CREATE UNIQUE INDEX one_leader ON terms (is_over) WHERE NOT is_over;

-- `card` is JSON that says how to reach and recognise the daemon. It holds no secret.
CREATE TABLE daemons (
    id         TEXT PRIMARY KEY,
    heartbeats BIGINT NOT NULL DEFAULT 0,
    seen_at    TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(),
    card       TEXT NOT NULL
);
