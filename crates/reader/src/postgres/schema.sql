-- A line for each table or view that this role can read, or for the one named.
SELECT format('%I.%I (%s)', nspname, relname, concat_ws(', ',
  (SELECT string_agg(
      format('%I %s', attname, format_type(atttypid, atttypmod))
        || CASE WHEN attnotnull THEN ' NOT NULL' ELSE '' END,
      ', ' ORDER BY attnum)
    FROM pg_attribute
    WHERE attrelid = class.oid AND attnum > 0 AND NOT attisdropped
      AND has_column_privilege(class.oid, attnum, 'SELECT')),
  (SELECT string_agg(pg_get_constraintdef(oid), ', ' ORDER BY contype DESC, conname)
    FROM pg_constraint WHERE conrelid = class.oid AND contype IN ('p', 'f'))))
FROM pg_class AS class JOIN pg_namespace AS space ON space.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
  AND nspname !~ '^pg_' AND nspname <> 'information_schema'
  AND has_schema_privilege(space.oid, 'USAGE') AND has_any_column_privilege(class.oid, 'SELECT')
  AND ($1::text IS NULL OR $1::text IN (relname::text, nspname || '.' || relname))
ORDER BY nspname, relname
