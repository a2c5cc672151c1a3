"""A scenario's traffic sent through the real services, to check the simulator."""
