from cloud_fixtures import cloud, held_passes, name, server, stub  # noqa: F401
