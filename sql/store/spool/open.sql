-- SQLite. Commits are durable, and the bytes of deleted rows are overwritten.
pragma synchronous = full;
pragma fullfsync = 1;
pragma secure_delete = 1;
