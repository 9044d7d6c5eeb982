"""`frametalk serve`: the page and the API."""

import gc
import signal
import socket
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pipeline import AnswerSettings, Chat, FrametalkError, Progress, Settings
from pipeline.answerers import zerogpu
from pipeline.answerers.ray.cluster import Cluster
from pipeline.services import Services
from ui.cli.options import option, options_for
from ui.cli.terminal import print_error, progress_line
from ui.server.policy import Policy
from ui.server.sockets import is_local, open_listener

if TYPE_CHECKING:
    from pipeline.review.candidates import Candidate
    from ui.application import WebServer

HostOption = Annotated[str, option("host", "The address to listen on.")]
PortOption = Annotated[int, option("port", "The port; 0 takes any free one.", min=0, max=65535)]
RayOption = Annotated[
    str | None, option("ray", "Run the model on the Ray at this address; or auto, or local.")
]
ReplicasOption = Annotated[
    int | None, option("replicas", "How many engines to run there. [default: 1]", min=1)
]
CandidatesOption = Annotated[
    Path | None, option("candidates", "A TOML or YAML file of what the review pages may run.")
]
CandidatesMbOption = Annotated[
    int | None, option("candidates_mb", "Memory for their models; by default half of all.", min=0)
]


@options_for("policy", Policy)
@options_for("settings", Settings)
def serve(
    host: HostOption = "127.0.0.1",
    port: PortOption = 7860,
    candidates: CandidatesOption = None,
    candidates_mb: CandidatesMbOption = None,
    ray: RayOption = None,
    replicas: ReplicasOption = None,
    *,
    settings: Settings,
    policy: Policy,
) -> None:
    """Serve the page and the API. It is up at once, and shows the model's progress."""
    if zerogpu.is_zerogpu():
        zerogpu.announce()  # the hub expects that before the port opens
    listener, url = listen(host, port, policy)  # first, so that a busy port is known at once
    offered, budget = offer(candidates, candidates_mb, settings)
    with until_interrupted(), on_ray(ray, replicas, settings, budget) as cluster:
        services = Services(settings, model_budget=budget, cluster=cluster)
        chat = Chat(settings, services=services)
        from ui.application import WebServer  # Gradio takes seconds to import

        with WebServer(chat, services, listener, offered, policy) as server:
            print(f"Frametalk is at {url}", flush=True)
            load_and_wait(chat, server, cluster)


def offer(
    candidates: Path | None, megabytes: int | None, settings: Settings
) -> tuple[list["Candidate"], int]:
    """What the review pages may run, and the bytes of memory for that."""
    gc.set_threshold(50_000)  # or the imports from here on spend a good part of their time collecting
    from pipeline.answerers.pool import default_budget
    from pipeline.review.candidates import only_candidate, read_candidates

    budget = default_budget() if megabytes is None else megabytes * 10**6
    if candidates:
        return read_candidates(candidates, settings, AnswerSettings()), budget
    return [only_candidate(settings, AnswerSettings())], budget


def until_interrupted() -> AbstractContextManager[None]:
    """SIGTERM gives the same clean end as Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return suppress(KeyboardInterrupt)


def load_and_wait(chat: Chat, server: "WebServer", cluster: Cluster | None = None) -> None:
    with progress_line() as show:

        def on_progress(progress: Progress) -> None:
            show(progress)
            server.show_progress(progress)

        if cluster:
            on_progress(Progress("Starting the replicas"))
            cluster.start()
        chat.load(on_progress)
    print("The model is ready.", flush=True)
    server.wait()


def on_ray(
    address: str | None, replicas: int | None, settings: Settings, budget: int
) -> AbstractContextManager[Cluster | None]:
    if replicas and not address:
        raise FrametalkError("--replicas is for --ray.")
    if address and settings.backend == "remote":
        raise FrametalkError("--ray runs the model itself, so it does not go with --backend remote.")
    return closing(Cluster(address, replicas or 1, settings, budget)) if address else nullcontext()


def listen(host: str, port: int, policy: Policy) -> tuple[socket.socket, str]:
    """Return (listener, its URL), and warn if anybody on the network could use the server."""
    listener = open_listener(host, port)
    if not (is_local(listener) or policy.needs_credentials or policy.guests):
        print_error(f"Warning: anybody who can reach {host} can use this server; see --auth and --api-key.")
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
