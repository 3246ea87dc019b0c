//! The triggers that enqueue a table's rows.

use steadyloop::Context;

use crate::backend::{Connection, Trigger, identifier};
use crate::error::Error;

/// `CREATE TRIGGER` waits for the table's writers and keeps others out until the commit. So each
/// row is either seen by the caller's next statement, or written under the trigger.
pub(super) fn create(
    connection: &mut dyn Connection,
    trigger: &Trigger<'_>,
    cx: &Context,
) -> Result<bool, Error> {
    let Trigger { name, queue, table, column } = trigger;
    let (table, column, queue) = (identifier(table), identifier(column), literal(queue));
    let find = "SELECT 1 FROM pg_catalog.pg_trigger
        WHERE tgrelid = CAST($1 AS regclass) AND CAST(tgname AS text) IN ($2, $2 || '_truncate')";
    if connection.rows(find, &[&table, name], cx)?.len() == 2 {
        return Ok(false);
    }
    let find_schema = "SELECT CAST(relnamespace AS regnamespace) FROM pg_catalog.pg_class
        WHERE oid = CAST('steadyloop_changes' AS regclass)";
    let schema: String = connection.row(find_schema, &[], cx)?.get(0)?;
    let enqueue = format!("INSERT INTO {schema}.steadyloop_changes (queue, key)");
    // The table's name is looked up when it is truncated, since it may have been renamed.
    let enqueue_all = literal(&format!(
        "{enqueue} SELECT {queue}, key FROM (SELECT CAST({column} AS text) FROM "
    ));
    let body = literal(&format!(
        "DECLARE
            old_key text COLLATE \"C\";
            new_key text COLLATE \"C\";
        BEGIN
            IF TG_OP = 'TRUNCATE' THEN
                EXECUTE {enqueue_all} || CAST(TG_RELID AS regclass)
                    || ') AS source (key) WHERE key IS NOT NULL';
                RETURN NULL;
            END IF;
            old_key := CAST(OLD.{column} AS text);
            new_key := CAST(NEW.{column} AS text);
            IF old_key IS NOT NULL THEN
                {enqueue} VALUES ({queue}, old_key);
            END IF;
            IF new_key IS NOT NULL AND new_key IS DISTINCT FROM old_key THEN
                {enqueue} VALUES ({queue}, new_key);
            END IF;
            RETURN NULL;
        END"
    ));
    // It runs with its owner's rights, so those who write the table need none on ours.
    let create = format!(
        "CREATE OR REPLACE FUNCTION {schema}.{name}() RETURNS trigger LANGUAGE plpgsql
            SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {body};
        REVOKE ALL ON FUNCTION {schema}.{name}() FROM PUBLIC;
        CREATE OR REPLACE TRIGGER {name} AFTER INSERT OR UPDATE OR DELETE ON {table}
            FOR EACH ROW EXECUTE FUNCTION {schema}.{name}();
        CREATE OR REPLACE TRIGGER {name}_truncate BEFORE TRUNCATE ON {table}
            FOR EACH STATEMENT EXECUTE FUNCTION {schema}.{name}();"
    );
    connection.script(&create, cx)?;
    Ok(true)
}

/// Read the same whatever `standard_conforming_strings` says.
fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
