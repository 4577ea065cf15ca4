"""Utilities for every layer: errors, logging, options, resource limits and query results."""
