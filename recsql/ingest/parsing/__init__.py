"""Parses and validates a source's text fields as ids, numbers and timestamps."""
