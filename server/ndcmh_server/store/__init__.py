"""The data folder: one SQLite file, from which everything in memory can be rebuilt."""
