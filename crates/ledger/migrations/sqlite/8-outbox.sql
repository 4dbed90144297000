-- The mails that are due and have not been handed to the mail program yet.
CREATE TABLE outbox (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    job     INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    subject TEXT NOT NULL
) STRICT;
CREATE INDEX outbox_by_job ON outbox (job);
