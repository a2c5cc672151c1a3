"""The codes in memory: one shard, and all of them in this process or on a Ray cluster."""
