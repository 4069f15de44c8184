-- What this role can do that a read-only transaction does not stop. A query can become any role
-- of which it is a member, so all of those count.
WITH roles AS (
  SELECT * FROM pg_catalog.pg_roles WHERE pg_catalog.pg_has_role(session_user, oid, 'MEMBER')
), rights (rank, words) AS (
  SELECT 0, 'has superuser rights' FROM roles WHERE rolsuper
  UNION
  SELECT 1, 'has replication rights' FROM roles WHERE rolreplication
  UNION
  SELECT 1, 'is a member of ' || rolname FROM roles
  WHERE rolname IN (
    'pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program', 'pg_signal_backend'
  )
  UNION
  SELECT 2, 'may call ' || proname || ' (REVOKE EXECUTE ON FUNCTION ends that)'
  FROM pg_catalog.pg_proc AS callable, roles
  WHERE proname IN (
    'pg_read_file', 'pg_read_binary_file', 'pg_ls_dir', 'pg_stat_file', 'lo_import', 'lo_export',
    'pg_file_write', 'pg_file_rename', 'pg_file_unlink',
    'dblink', 'dblink_exec', 'dblink_connect', 'dblink_connect_u', 'dblink_open'
  )
    -- The wrappers in SQL are open to all, and check nothing but call the ones that are not.
    AND prolang <> (SELECT oid FROM pg_catalog.pg_language WHERE lanname = 'sql')
    AND pg_catalog.has_function_privilege(roles.oid, callable.oid, 'EXECUTE')
  UNION
  -- Before version 16 a query can reset `transaction_read_only`. The rollback then undoes all that
  -- it writes, except to a sequence.
  SELECT 3, 'may change sequences, which this version of PostgreSQL cannot keep read-only'
  FROM pg_catalog.pg_sequence, roles
  WHERE pg_catalog.current_setting('server_version_num')::int < 160000
    AND pg_catalog.has_sequence_privilege(roles.oid, seqrelid, 'USAGE, UPDATE')
)
SELECT words FROM rights WHERE rank = (SELECT min(rank) FROM rights) ORDER BY words
