"""Generated from proto/ndcmh/v1 by `make stubs`."""
