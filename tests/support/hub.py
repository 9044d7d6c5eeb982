"""A mock Hugging Face Hub that serves one model on loopback."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MODEL = "tests/tiny"
COMMIT = "ab" * 20


@contextmanager
def serve_hub(checkpoint):
    """Serve the checkpoint, and yield (the hub's URL, the list of requested paths)."""
    files = {path.name: path.read_bytes() for path in checkpoint.iterdir()} | {"onnx/config.json": b"{}"}
    etags = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
    tree = [
        {"type": "file", "path": name, "size": len(data), "oid": etags[name]} for name, data in files.items()
    ]
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            asked.append(path)
            name = path.partition(f"/{MODEL}/resolve/")[2].partition("/")[2]
            if name in files:
                self.reply(200, files[name], {"ETag": etags[name], "X-Repo-Commit": COMMIT})
            elif path.startswith(f"/api/models/{MODEL}/tree/"):
                self.reply(200, json.dumps(tree).encode())
            elif path.startswith(f"/api/models/{MODEL}"):
                self.reply(200, json.dumps({"id": MODEL, "sha": COMMIT}).encode())
            else:
                self.reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})

        do_HEAD = do_GET

        def reply(self, status, body, headers=None):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
