"""Trains spark-als. Spark runs in separate processes, on files in a staging directory."""
