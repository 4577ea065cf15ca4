"""Builds a self-contained HTML report from the public views only."""
