"""The cloud: a durable store of codes, shards that search them, and the gRPC gateway."""
