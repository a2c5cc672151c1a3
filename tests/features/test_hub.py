"""Fetching a network, from a stand-in for the hub on this machine."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

COMMIT = "1" * 40
FILES = {"config.json": b"{}", "model.safetensors": b"weights", "tokenizer.json": b"[]"}
PIN = "from ndcmh.features import network; print(network.pin('maker/net'))"


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.asked.append(self.path)
        if "/resolve/" in self.path:
            body = FILES[self.path.rpartition("/")[2]]
        elif "/tree/" in self.path:
            listed = [
                {"type": "file", "path": name, "size": len(data), "oid": etag_of(data)}
                for name, data in FILES.items()
            ]
            body = json.dumps(listed).encode()
        else:
            body = json.dumps({"id": "maker/net", "sha": COMMIT}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", etag_of(body))
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


def etag_of(data):
    return hashlib.sha1(data).hexdigest()


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.skipif(not find_spec("transformers"), reason="needs the `pretrained` extra")
def test_the_hub_is_asked_only_until_a_network_is_whole(hub, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}

    def pin():
        hub.asked.clear()
        command = [sys.executable, "-c", PIN]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    first = pin()
    assert COMMIT in first.stdout

    again = pin()
    assert (again.stdout, again.stderr, hub.asked) == (first.stdout, "", [])

    # As another program leaves it, which fetched single files.
    for pattern in ("**/tokenizer.json", f"**/trees/{COMMIT}.json"):
        next(tmp_path.glob(pattern)).unlink()
    assert pin().stdout == first.stdout
