"""What the cloud, the fog and their clients share on top of gRPC."""
