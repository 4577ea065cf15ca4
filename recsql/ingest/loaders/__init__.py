"""Writes staged data to the event log and the item and user tables, and reverts such loads."""
