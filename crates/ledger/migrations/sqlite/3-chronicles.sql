-- The sizes that each cluster's nodes have had, and the changes of its settings, as JSON.
CREATE TABLE chronicles (
    cluster TEXT PRIMARY KEY,
    body    TEXT NOT NULL
) STRICT;
