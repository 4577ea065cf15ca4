"""Reads files, DataFrames and queries, and stores their events, items and users."""
