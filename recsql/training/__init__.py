"""Loads data, fits models, scores their test sets and stores runs."""
