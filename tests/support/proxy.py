"""A TCP proxy on loopback, whose connections can really be cut."""

import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, url):
        self.is_cut = False
        self.lose_reply_to = None  # the next request that has these bytes is delivered, but its reply is not
        self._target = ("127.0.0.1", int(url.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets, self._doomed = [], set()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_cut = True
        for connection in self._sockets:
            _close(connection)

    def mend(self, url=None):
        """Let connections through again, to another server if `url` is given."""
        self._target = ("127.0.0.1", int(url.rpartition(":")[2])) if url else self._target
        self.is_cut = False

    def close(self):
        self.cut()
        _close(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.is_cut:
                    _close(client)
                    continue
                server = socket.create_connection(self._target)
                self._sockets += [client, server]
                for pair in ((client, server), (server, client)):
                    threading.Thread(target=self._relay, args=pair, daemon=True).start()

    def _relay(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(2**16)) and source not in self._doomed:
                if self.lose_reply_to and self.lose_reply_to in data:
                    self.lose_reply_to = None
                    self._doomed.add(sink)
                sink.sendall(data)
        _close(source)
        _close(sink)


def _close(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
