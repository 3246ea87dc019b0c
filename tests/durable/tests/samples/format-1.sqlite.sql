-- A dump of format 1, with a trigger installed. It must never change.
BEGIN TRANSACTION;
CREATE TABLE steadyloop_changes (
    stamp integer PRIMARY KEY AUTOINCREMENT,
    queue text NOT NULL,
    key text NOT NULL
) STRICT;
INSERT INTO "steadyloop_changes" VALUES(1,'tenants','acme');
CREATE TABLE steadyloop_format (
    version integer NOT NULL,
    -- The last term or revision that a lock was given.
    last_number integer NOT NULL
) STRICT;
INSERT INTO "steadyloop_format" VALUES(1,9);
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
INSERT INTO "steadyloop_keys" VALUES('tenants','acme',0,1900000000000000,NULL,NULL,NULL);
INSERT INTO "steadyloop_keys" VALUES('tenants','broken',5,NULL,NULL,1790000000000000,'no plan');
CREATE TABLE steadyloop_limiters (name text PRIMARY KEY, paid_at integer NOT NULL) STRICT;
INSERT INTO "steadyloop_limiters" VALUES('mail',4900000000000000);
CREATE TABLE steadyloop_locks (
    name text PRIMARY KEY,
    holder text,
    duration_ms integer NOT NULL,
    term integer NOT NULL UNIQUE,
    revision text NOT NULL
) STRICT;
INSERT INTO "steadyloop_locks" VALUES('leader','a',15000,7,'9');
CREATE TABLE tenants (name text PRIMARY KEY, plan text NOT NULL);
INSERT INTO "tenants" VALUES('acme','pro');
CREATE INDEX steadyloop_changes_by_queue ON steadyloop_changes (queue);
CREATE INDEX steadyloop_keys_due ON steadyloop_keys (queue, due_at, key) WHERE due_at IS NOT NULL;
CREATE INDEX steadyloop_keys_failing ON steadyloop_keys (queue, failing_since) WHERE failures > 0;
CREATE TRIGGER steadyloop_4e33d191_INSERT AFTER INSERT ON "tenants" BEGIN
                     INSERT INTO steadyloop_changes (queue, key) SELECT 'tenants', CAST(NEW."name" AS text) COLLATE BINARY WHERE CAST(NEW."name" AS text) COLLATE BINARY IS NOT NULL;
                 END;
CREATE TRIGGER steadyloop_4e33d191_UPDATE AFTER UPDATE ON "tenants" BEGIN
                     INSERT INTO steadyloop_changes (queue, key) SELECT 'tenants', CAST(OLD."name" AS text) COLLATE BINARY WHERE CAST(OLD."name" AS text) COLLATE BINARY IS NOT NULL UNION SELECT 'tenants', CAST(NEW."name" AS text) COLLATE BINARY WHERE CAST(NEW."name" AS text) COLLATE BINARY IS NOT NULL;
                 END;
CREATE TRIGGER steadyloop_4e33d191_DELETE AFTER DELETE ON "tenants" BEGIN
                     INSERT INTO steadyloop_changes (queue, key) SELECT 'tenants', CAST(OLD."name" AS text) COLLATE BINARY WHERE CAST(OLD."name" AS text) COLLATE BINARY IS NOT NULL;
                 END;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('steadyloop_changes',1);
COMMIT;
