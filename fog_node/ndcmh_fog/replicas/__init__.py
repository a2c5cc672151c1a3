"""Copies of collections at a fog node, which follow the cloud and answer searches."""
