"""Turns a request into ranked lists. `pipeline.py` calls the stages, which each have a module.

`sql_backend.py` calls the SQL macros, which duplicate the stages up to the fallback.
"""
