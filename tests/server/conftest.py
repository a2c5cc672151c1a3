from cloud_fixtures import cloud, name, server, stub  # noqa: F401
