"""The discrete-event engine. `run.run_strategy` is its only entry.

`costs` and `setup` lay a scenario out as `records`. numba compiles the rest: `loop` takes events
from `heaps`, and calls `machines` for a step of computing or `transfers` for one on a link.
"""
