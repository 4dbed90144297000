-- The native ids that jobs are known by, or have reserved.
CREATE TABLE numbers (
    number INTEGER PRIMARY KEY,
    job    INTEGER NOT NULL UNIQUE REFERENCES jobs ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED
) STRICT;
