-- The browsers that are signed in to the portal. A cookie itself is never stored.
CREATE TABLE sign_ins (
    digest TEXT PRIMARY KEY,
    body   TEXT NOT NULL
) STRICT;

-- Each cluster's load and wait over the last week, as JSON.
CREATE TABLE trends (
    cluster TEXT PRIMARY KEY,
    body    TEXT NOT NULL
) STRICT;
