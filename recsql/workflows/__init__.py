"""The end-to-end operations behind the commands, with one module per command."""
