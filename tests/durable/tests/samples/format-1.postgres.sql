-- A dump of format 1, with a trigger installed. It must never change.
CREATE FUNCTION public.steadyloop_4e33d191() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'pg_catalog', 'pg_temp'
    AS $$DECLARE
            old_key text COLLATE "C";
            new_key text COLLATE "C";
        BEGIN
            IF TG_OP = 'TRUNCATE' THEN
                EXECUTE E'INSERT INTO public.steadyloop_changes (queue, key) SELECT E''tenants'', key FROM (SELECT CAST("name" AS text) FROM ' || CAST(TG_RELID AS regclass)
                    || ') AS source (key) WHERE key IS NOT NULL';
                RETURN NULL;
            END IF;
            old_key := CAST(OLD."name" AS text);
            new_key := CAST(NEW."name" AS text);
            IF old_key IS NOT NULL THEN
                INSERT INTO public.steadyloop_changes (queue, key) VALUES (E'tenants', old_key);
            END IF;
            IF new_key IS NOT NULL AND new_key IS DISTINCT FROM old_key THEN
                INSERT INTO public.steadyloop_changes (queue, key) VALUES (E'tenants', new_key);
            END IF;
            RETURN NULL;
        END$$;
CREATE FUNCTION public.steadyloop_notify() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_catalog.pg_notify('steadyloop', NEW.queue);
    RETURN NULL;
END $$;
CREATE TABLE public.steadyloop_changes (
    stamp bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C"
);
ALTER TABLE public.steadyloop_changes ALTER COLUMN stamp ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.steadyloop_changes_stamp_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.steadyloop_format (
    version integer NOT NULL
);
CREATE TABLE public.steadyloop_keys (
    queue text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    failures bigint DEFAULT 0 NOT NULL,
    due_at bigint,
    not_before bigint,
    failing_since bigint,
    error text,
    CONSTRAINT steadyloop_keys_due_at_check CHECK ((due_at >= 0)),
    CONSTRAINT steadyloop_keys_failing_since_check CHECK ((failing_since >= 0)),
    CONSTRAINT steadyloop_keys_failures_check CHECK (((failures >= 0) AND (failures <= '4294967295'::bigint))),
    CONSTRAINT steadyloop_keys_not_before_check CHECK ((not_before >= 0))
);
CREATE TABLE public.steadyloop_limiters (
    name text NOT NULL,
    paid_at bigint NOT NULL
);
CREATE TABLE public.steadyloop_locks (
    name text NOT NULL,
    holder text,
    duration_ms bigint NOT NULL,
    term bigint NOT NULL,
    revision text NOT NULL
);
CREATE SEQUENCE public.steadyloop_numbers
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE public.tenants (
    name text NOT NULL,
    plan text NOT NULL
);
INSERT INTO public.steadyloop_changes OVERRIDING SYSTEM VALUE VALUES (1, 'tenants', 'acme');
INSERT INTO public.steadyloop_format VALUES (1);
INSERT INTO public.steadyloop_keys VALUES ('tenants', 'acme', 0, 1900000000000000, NULL, NULL, NULL);
INSERT INTO public.steadyloop_keys VALUES ('tenants', 'broken', 5, NULL, NULL, 1790000000000000, 'no plan');
INSERT INTO public.steadyloop_limiters VALUES ('mail', 4900000000000000);
INSERT INTO public.steadyloop_locks VALUES ('leader', 'a', 15000, 7, '9');
INSERT INTO public.tenants VALUES ('acme', 'pro');
SELECT pg_catalog.setval('public.steadyloop_changes_stamp_seq', 1, true);
SELECT pg_catalog.setval('public.steadyloop_numbers', 9, true);
ALTER TABLE ONLY public.steadyloop_changes
    ADD CONSTRAINT steadyloop_changes_pkey PRIMARY KEY (queue, stamp);
ALTER TABLE ONLY public.steadyloop_format
    ADD CONSTRAINT steadyloop_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.steadyloop_keys
    ADD CONSTRAINT steadyloop_keys_pkey PRIMARY KEY (queue, key);
ALTER TABLE ONLY public.steadyloop_limiters
    ADD CONSTRAINT steadyloop_limiters_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.steadyloop_locks
    ADD CONSTRAINT steadyloop_locks_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.steadyloop_locks
    ADD CONSTRAINT steadyloop_locks_term_key UNIQUE (term);
ALTER TABLE ONLY public.tenants
    ADD CONSTRAINT tenants_pkey PRIMARY KEY (name);
CREATE INDEX steadyloop_keys_due ON public.steadyloop_keys USING btree (queue, due_at, key) WHERE (due_at IS NOT NULL);
CREATE INDEX steadyloop_keys_failing ON public.steadyloop_keys USING btree (queue, failing_since) WHERE (failures > 0);
CREATE TRIGGER steadyloop_4e33d191 AFTER INSERT OR DELETE OR UPDATE ON public.tenants FOR EACH ROW EXECUTE FUNCTION public.steadyloop_4e33d191();
CREATE TRIGGER steadyloop_4e33d191_truncate BEFORE TRUNCATE ON public.tenants FOR EACH STATEMENT EXECUTE FUNCTION public.steadyloop_4e33d191();
CREATE TRIGGER steadyloop_notify AFTER INSERT ON public.steadyloop_changes FOR EACH ROW EXECUTE FUNCTION public.steadyloop_notify();
REVOKE ALL ON FUNCTION public.steadyloop_4e33d191() FROM PUBLIC;
