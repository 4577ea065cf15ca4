"""Low-level DuckDB access: connections, sessions, SQL templates, locks and crash recovery."""
