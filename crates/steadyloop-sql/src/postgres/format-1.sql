CREATE TABLE steadyloop_format (version integer PRIMARY KEY);
INSERT INTO steadyloop_format VALUES (0);

CREATE TABLE steadyloop_changes (
    stamp bigint GENERATED ALWAYS AS IDENTITY,
    queue text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    PRIMARY KEY (queue, stamp)
);

-- Equal notifications of one transaction are sent once.
CREATE FUNCTION steadyloop_notify() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_catalog.pg_notify('steadyloop', NEW.queue);
    RETURN NULL;
END $$;
CREATE TRIGGER steadyloop_notify AFTER INSERT ON steadyloop_changes
    FOR EACH ROW EXECUTE FUNCTION steadyloop_notify();

-- Times are microseconds since 1970.
CREATE TABLE steadyloop_keys (
    queue text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    failures bigint NOT NULL DEFAULT 0 CHECK (failures BETWEEN 0 AND 4294967295),
    due_at bigint CHECK (due_at >= 0),
    not_before bigint CHECK (not_before >= 0),
    failing_since bigint CHECK (failing_since >= 0),
    error text,
    PRIMARY KEY (queue, key)
);
CREATE INDEX steadyloop_keys_due ON steadyloop_keys (queue, due_at, key) WHERE due_at IS NOT NULL;
CREATE INDEX steadyloop_keys_failing ON steadyloop_keys (queue, failing_since) WHERE failures > 0;

-- Since `term` is unique, FOR KEY SHARE holds up a new holder and lets a renewal through.
CREATE TABLE steadyloop_locks (
    name text PRIMARY KEY,
    holder text,
    duration_ms bigint NOT NULL,
    term bigint NOT NULL UNIQUE,
    revision text NOT NULL
);
CREATE SEQUENCE steadyloop_numbers;

CREATE TABLE steadyloop_limiters (name text PRIMARY KEY, paid_at bigint NOT NULL);
