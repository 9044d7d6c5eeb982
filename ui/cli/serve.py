"""`frametalk serve`: the page."""

import errno
import gc
import signal
import socket
from typing import Annotated

from pipeline import Chat, FrametalkError, Progress, Settings
from ui.cli.options import option, options_for
from ui.cli.terminal import progress_line


@options_for("settings", Settings)
def serve(
    host: Annotated[str, option("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, option("port", "The port; 0 takes any free one.", min=0, max=65535)] = 7860,
    *,
    settings: Settings,
) -> None:
    """Serve the chat page. It is up at once, and shows the model's progress."""
    listener = _listen(host, port)  # first, so that a busy port is known at once
    gc.set_threshold(50_000)  # by default, the imports below spend a good part of their time collecting
    chat = Chat(settings)
    from ui.web.server import WebServer  # Gradio takes seconds to import

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # the same clean end as Ctrl-C
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    try:
        with WebServer(chat, listener) as server:
            print(f"Frametalk is at {url}", flush=True)
            with progress_line() as show:

                def report(progress: Progress) -> None:
                    show(progress)
                    server.report(progress)

                chat.load(report)
            print("The model is ready.", flush=True)
            server.wait()
    except KeyboardInterrupt:
        pass


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise FrametalkError(f"Port {port} is already in use; choose another with --port.") from error
        raise FrametalkError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
