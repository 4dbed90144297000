-- The OpenID Connect identity that each account is bound to. Neither side has more than one.
CREATE TABLE identities (
    account TEXT PRIMARY KEY,
    issuer  TEXT NOT NULL,
    subject TEXT NOT NULL,
    body    TEXT NOT NULL,
    UNIQUE (issuer, subject)
) STRICT;
