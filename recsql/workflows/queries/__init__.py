"""The commands that read recommendations and statistics."""
