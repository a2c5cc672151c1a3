"""A plain SimPy model of a search that is hashed at the fog. It shares no code with the engine."""

import simpy


def latencies(requests, *, n_nodes, shared_by, edge, backhaul, fog, cloud):
    """Return each request's latency.

    `requests` are (time, device, sizes of the four legs). A link is (bytes/s up, bytes/s down,
    delay), and a machine is (workers, seconds of work).
    """
    env, resources, results = simpy.Environment(), {}, [None] * len(requests)

    def hold(name, capacity, seconds):
        if name not in resources:
            resources[name] = simpy.Resource(env, capacity)
        with resources[name].request() as turn:
            yield turn
            yield env.timeout(seconds)

    def cross(name, link, down, size):
        yield from hold((name, down), 1, size / link[down])
        yield env.timeout(link[2])

    def search(number, device, sizes):
        start, cell, node = env.now, ("cell", device // shared_by), device % n_nodes
        yield from cross(cell, edge, 0, sizes[0])
        yield from hold(("fog", node), *fog)
        yield from cross(("backhaul", node), backhaul, 0, sizes[1])
        yield from hold("cloud", *cloud)
        yield from cross(("backhaul", node), backhaul, 1, sizes[2])
        yield from cross(cell, edge, 1, sizes[3])
        results[number] = env.now - start

    def arrive():
        for number, (time, device, sizes) in enumerate(requests):
            yield env.timeout(max(0.0, time - env.now))
            env.process(search(number, device, sizes))

    env.process(arrive())
    env.run()
    return results


# The same network as a scenario, and as the arguments of `latencies`.
def scenario(duration_s):
    bare = {"framing": "none"}
    return {
        "duration": f"{duration_s} s",
        "modalities": {
            "image": {
                "size": "10 kB",
                "distribution": "lognormal",
                "extract": "5 ms",
                "hash": "0 s",
            }
        },
        "links": {
            "cell": bare | {"up": "800 kB/s", "down": "20 kB/s", "delay": "20 ms", "shared_by": 25},
            "backhaul": bare | {"up": "8 kB/s", "down": "15 kB/s", "delay": "30 ms"},
        },
        "groups": {"cameras": {"devices": 100, "link": "cell", "traffic": {"rate": "2 /s"}}},
        "fog": {"nodes": 2, "link": "backhaul", "workers": 1, "per_message": "1 ms"},
        "cloud": {"workers": 2, "per_message": "0 s", "search": "7 ms"},
        "strategies": {"codes": {"hash_at": "fog"}},
    }


NETWORK = {
    "n_nodes": 2,
    "shared_by": 25,
    "edge": (800e3, 20e3, 0.02),
    "backhaul": (8e3, 15e3, 0.03),
    "fog": (1, 0.006),
    "cloud": (2, 0.007),
}


def requests_of(arrivals, item_bytes):
    """A query is a 64-bit code with its weights, and its reply is 10 hits of 10 bytes."""
    columns = arrivals.times_s, arrivals.devices, item_bytes[arrivals.items]
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [(time, device, (size, 40, 100, 100)) for time, device, size in rows]
