"""From the raw items of a request to codes, alike on a fog node and on a device."""
