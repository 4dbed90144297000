-- The tokens by which clients on other hosts say who they are. A token itself is never stored.
CREATE TABLE passes (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    digest TEXT NOT NULL UNIQUE,
    body   TEXT NOT NULL
) STRICT;
