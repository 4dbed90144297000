-- What a job that runs an interactive app needs for its card, as JSON. It holds no password.
CREATE TABLE launches (
    job  INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    uid  INTEGER NOT NULL,
    app  TEXT NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX launches_by_user ON launches (uid, job);
