-- Each object whole, as the JSON of the API.
CREATE TABLE objects (
    kind      TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    body      TEXT NOT NULL,
    PRIMARY KEY (kind, namespace, name)
);

-- The retained revisions of each Bundle.
CREATE TABLE revisions (
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    revision  TEXT NOT NULL,
    body      TEXT NOT NULL,
    PRIMARY KEY (namespace, name, revision)
);

-- Who runs each Consumer, and its routine schedule. Changes here have no event.
CREATE TABLE leases (
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    body      TEXT NOT NULL,
    PRIMARY KEY (namespace, name)
);

-- A cursor is a position and a tag. The tag is random, so that a cursor from another or a restored
-- database matches no row. The oldest row only anchors the cursor from which the rest follow.
CREATE TABLE events (
    position BIGINT NOT NULL PRIMARY KEY,
    tag      TEXT   NOT NULL,
    time     BIGINT NOT NULL, -- milliseconds since 1970
    body     TEXT   NOT NULL
);

-- Facts that are fixed when the database is first used.
CREATE TABLE settings (
    name  TEXT NOT NULL PRIMARY KEY,
    value TEXT NOT NULL
);

-- The tables below serve replicas, and stay empty in SQLite.

-- The recent transactions, which the other replicas replay. The oldest row is an anchor, as above.
CREATE TABLE journal (
    position BIGINT NOT NULL PRIMARY KEY,
    tag      TEXT   NOT NULL,
    time     BIGINT NOT NULL,
    body     TEXT   NOT NULL
);

-- One row. Each election raises the epoch. A migration that running replicas of an older release
-- must not write after sets `oldest_writer` to its own number.
CREATE TABLE leader (
    epoch         BIGINT NOT NULL,
    expires       BIGINT NOT NULL, -- milliseconds since 1970, by the database's clock
    oldest_writer BIGINT NOT NULL
);

-- What the other replicas ask of the leader.
CREATE TABLE requests (
    id     TEXT   NOT NULL PRIMARY KEY,
    time   BIGINT NOT NULL,
    body   TEXT   NOT NULL,
    answer TEXT
);
