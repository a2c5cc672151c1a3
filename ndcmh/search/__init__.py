"""Exact search over packed codes: the one engine behind the library and the cloud."""
