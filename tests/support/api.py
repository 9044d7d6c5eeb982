"""Clients, message parts, and servers on loopback for the API's tests."""

import base64
import os
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import openai

APP = Path(__file__).parents[2] / "app.py"


def client_of(url, key="none"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


def part(url, kind="video_url"):
    return {"type": kind, kind: {"url": url}}


def user(text, *parts):
    return {"role": "user", "content": [*parts, {"type": "text", "text": text}]}


def ask(client, *messages, **options):
    return client.chat.completions.create(model="any", messages=messages, **options)


def text_of(completion):
    return completion.choices[0].message.content


def metric(url, name, key="none"):
    metrics = httpx.get(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"}).text
    return float(re.search(rf"^frametalk_{re.escape(name)} (\S+)", metrics, re.MULTILINE)[1])


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def serving(respond):
    """Run a loopback server that passes each request's handler to `respond`. Yield its "host:port"."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            respond(self)

        do_POST = do_GET

        def reply(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def running_app(*arguments, script=APP):
    """Start `python app.py`, and yield (the process, its URL) once the model is ready."""
    command = [sys.executable, "-P", script, "--port", "0", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(APP.parent)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as app:
        try:
            url = re.fullmatch(r"Frametalk is at (http://127\.0\.0\.1:\d+)\n", app.stdout.readline())[1]
            assert "The model is ready.\n" in iter(app.stdout.readline, "")
            yield app, url
        finally:
            app.terminate()
            try:
                app.wait(60)
            finally:
                app.kill()
