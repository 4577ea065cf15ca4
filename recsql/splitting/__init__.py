"""Splits events into training and test sets. The default split is sql/splitting/per_user.sql."""
