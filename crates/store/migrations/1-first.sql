-- Single values as JSON: the identity and roster, learned speeds, what peers last advertised.
CREATE TABLE state (
    name  TEXT PRIMARY KEY,
    value TEXT NOT NULL
) STRICT;

-- Jobs asked on this computer, oldest first.
CREATE TABLE jobs (
    position INTEGER PRIMARY KEY,
    id       TEXT NOT NULL UNIQUE,
    open     INTEGER NOT NULL,
    record   TEXT NOT NULL
) STRICT;
CREATE INDEX open_jobs ON jobs (position) WHERE open;

-- Attempts that this computer has accepted and their askers have not yet released.
CREATE TABLE held_attempts (
    position INTEGER PRIMARY KEY,
    id       TEXT NOT NULL UNIQUE,
    record   TEXT NOT NULL
) STRICT;

-- Keys for apps and signed-in browsers. Only their hashes are kept.
CREATE TABLE keys (
    hash       BLOB PRIMARY KEY,
    name       TEXT NOT NULL,
    role       TEXT NOT NULL,
    created_at INTEGER NOT NULL DEFAULT (unixepoch())
) STRICT;

-- Every request that went beyond the user's own computers.
CREATE TABLE departures (
    at      INTEGER NOT NULL DEFAULT (unixepoch()),
    url     TEXT NOT NULL,
    purpose TEXT NOT NULL
) STRICT;
