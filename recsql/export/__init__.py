"""Writes lists to a file or to a table of another database."""
