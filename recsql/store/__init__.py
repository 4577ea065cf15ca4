"""Storage: the database file, its schema, splits, runs and run state. Independent of the models."""
