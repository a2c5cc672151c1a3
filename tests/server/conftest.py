from cloud_fixtures import cloud, name, server  # noqa: F401
