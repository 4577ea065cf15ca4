"""Locates a source and reads it as text records or as a typed table."""
