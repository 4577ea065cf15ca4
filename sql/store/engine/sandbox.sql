-- An unknown name in a condition must leave an open transaction usable, to list the valid names.
set current_transaction_invalidation_policy = 'SYNTACTIC_ERRORS_DO_NOT_INVALIDATE';

-- A read-only connection could still write other files: by COPY, secrets, logging or profiling.
-- DuckDB's temporary directory remains accessible.
set python_enable_replacements = false;
set enable_external_access = false;
set lock_configuration = true;
