"""Finds and deletes a user's data."""
