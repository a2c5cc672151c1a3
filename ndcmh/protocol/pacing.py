"""How requests are batched and queued, and how idle connections are kept alive.

The clients and the services run by these values, and they are the simulator's defaults.
"""

FOG_BATCH_ITEMS = 256  # the most queries that a fog node sends to the cloud in one search
FOG_BATCHES_IN_FLIGHT = 16  # so that a long round trip to the cloud seldom makes a query wait
FOG_UNBATCHED_IN_FLIGHT = 64  # searches at a time, on a fog node with batching off

REPLICA_AGE_S = 86_400.0  # how long a fog node's replica answers without the cloud
REPLICA_BYTES = 1 << 30  # the memory for all of a node's replicas

LONGEST_WAIT_S = 1.0  # a server refuses new requests while a queued one has waited longer
KEEPALIVE_S = 10.0  # a client pings after this much silence, to notice a server that vanished
