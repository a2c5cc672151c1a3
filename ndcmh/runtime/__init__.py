"""What the cloud and the fog share: serving, admission, batching and metrics."""
