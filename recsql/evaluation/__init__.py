"""Metrics, the leaderboard, and the drift checks of `refresh`."""
