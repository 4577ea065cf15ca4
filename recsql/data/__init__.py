"""Interactions, items and fitted state as arrays. Independent of the database and the models."""
