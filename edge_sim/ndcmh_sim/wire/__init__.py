"""The bytes that the protocol and the transport put on a link."""
