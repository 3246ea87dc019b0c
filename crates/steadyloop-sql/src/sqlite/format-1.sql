CREATE TABLE steadyloop_format (
    version integer NOT NULL,
    -- The last term or revision that a lock was given.
    last_number integer NOT NULL
) STRICT;
INSERT INTO steadyloop_format VALUES (0, 0);

CREATE TABLE steadyloop_changes (
    stamp integer PRIMARY KEY AUTOINCREMENT,
    queue text NOT NULL,
    key text NOT NULL
) STRICT;
CREATE INDEX steadyloop_changes_by_queue ON steadyloop_changes (queue);

-- Times are microseconds since 1970.
CREATE TABLE steadyloop_keys (
    queue text NOT NULL,
    key text NOT NULL,
    failures integer NOT NULL DEFAULT 0 CHECK (failures BETWEEN 0 AND 4294967295),
    due_at integer CHECK (due_at >= 0),
    not_before integer CHECK (not_before >= 0),
    failing_since integer CHECK (failing_since >= 0),
    error text,
    PRIMARY KEY (queue, key)
) STRICT, WITHOUT ROWID;
CREATE INDEX steadyloop_keys_due ON steadyloop_keys (queue, due_at, key) WHERE due_at IS NOT NULL;
CREATE INDEX steadyloop_keys_failing ON steadyloop_keys (queue, failing_since) WHERE failures > 0;

CREATE TABLE steadyloop_locks (
    name text PRIMARY KEY,
    holder text,
    duration_ms integer NOT NULL,
    term integer NOT NULL UNIQUE,
    revision text NOT NULL
) STRICT;

CREATE TABLE steadyloop_limiters (name text PRIMARY KEY, paid_at integer NOT NULL) STRICT;
