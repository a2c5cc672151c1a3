"""Clients of the cloud and of the fog. Each operation is written once, as a coroutine."""
