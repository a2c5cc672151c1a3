"""Conversion to and from the messages of `ndcmh.v1`, status codes and credentials."""
