"""Finds items by id, title or similarity."""
