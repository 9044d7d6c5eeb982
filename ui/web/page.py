"""Lays out the chat page and connects its events.

Controls call `Tabs.act`, which changes the tab's state and returns at once. Only one generator, `follow`,
writes to the page. So no control can race with a streaming answer, which Gradio's Chatbot component does not
guarantee.
"""

import time
from collections.abc import Iterator
from typing import Any, cast

import gradio as gr
from starlette.requests import HTTPConnection

from pipeline import AnswerSettings
from pipeline.owner import Owner
from ui.server.auth import owner_of, user_of
from ui.server.templates import render
from ui.web.tabs import Tabs
from ui.web.view import View

# Each update costs the server and the browser milliseconds that the model could use.
UPDATE_SECONDS = 0.25
KEEP_ALIVE_SECONDS = 3  # Gradio can cancel a generator only when it yields.
# This is the size of Gradio's queue. `follow` events start at once, but on ZeroGPU the default size is 1.
MAX_WAITING = 10_000

THEME = gr.themes.Base(
    primary_hue="indigo",
    neutral_hue="zinc",
    radius_size="lg",
    font=[gr.themes.Font(name) for name in ("ui-sans-serif", "system-ui", "sans-serif")],
    font_mono=[gr.themes.Font(name) for name in ("ui-monospace", "Consolas", "monospace")],
)

START = """
import(new URL("page/assets/js/main.js", document.baseURI)).then(({ start }) =>
    start({ follow: (tab) => trigger("follow", { tab }), props, watch }));
"""


def build_page(tabs: Tabs) -> gr.Blocks:
    # This is keyed by Gradio's session hash, because `unload` receives nothing else.
    tab_ids: dict[str | None, str] = {}

    def follow(event: gr.EventData, request: gr.Request) -> Iterator[dict[gr.HTML, str]]:
        tab = tabs.get(_owner(request), tab_ids.setdefault(request.session_hash, str(event.tab)))
        view = View(tab, user_of(cast(HTTPConnection, request)), tabs.policy)
        sent: dict[str, str] = {}
        sent_at = 0.0
        while True:
            # Read this before rendering, so that the last update shows the final state.
            busy = tab.is_busy or tabs.chat.model is None
            now = view.parts(tabs.loading)
            if now != sent or time.monotonic() - sent_at > KEEP_ALIVE_SECONDS:
                sent, sent_at = now, time.monotonic()
                # Yield every part. Gradio sends only the differences, and `gr.skip` would make it rebuild the
                # component.
                yield {parts[name]: value for name, value in now.items()}
            if not busy:
                return
            time.sleep(UPDATE_SECONDS)

    def leave(request: gr.Request) -> None:
        tabs.close(_owner(request), tab_ids.pop(request.session_hash, ""))

    with gr.Blocks(title="Frametalk", fill_width=True, analytics_enabled=False) as page:
        parts = {}
        with gr.Sidebar(width=290, elem_id="sidebar"):
            _html("brand", render("brand", policy=tabs.policy))
            with gr.Accordion("Settings", open=False, elem_id="settings"):
                _settings(page)
            parts["chats"] = _html("chats")
        with gr.Column(elem_id="app"):
            parts["header"] = _html("header")
            with gr.Row(elem_id="panes"):
                with gr.Column(elem_id="stage-pane"):
                    _html("stage", render("stage"))
                with gr.Column(elem_id="chat-pane"):
                    with gr.Column(elem_id="transcript"):
                        parts["turns"] = _html("turns")
                        parts["outbox"] = _html("outbox")
                    parts["controls"] = _html("controls")
                    parts["state"] = _html("composer", html_template=render("composer"), js_on_load=START)

        parts["state"].follow(
            follow,
            outputs=list(parts.values()),
            # Each tab runs one `follow` at a time. An action during a run schedules one more.
            trigger_mode="always_last",
            concurrency_limit=None,
            show_progress="hidden",
            api_visibility="private",
        )
        page.unload(leave)
    page.space_id = None  # Otherwise, on a Space, Gradio's page would fetch a banner from the Hub.
    return page.queue(max_size=MAX_WAITING)


def _owner(request: gr.Request) -> Owner:
    return owner_of(cast(HTTPConnection, request))


def _html(name: str, value: str = "", js_on_load: str | None = None, **options: Any) -> gr.HTML:
    return gr.HTML(value, elem_id=name, js_on_load=js_on_load, apply_default_css=False, **options)


def _settings(page: gr.Blocks) -> None:
    """Add the answer settings' controls. The browser stores their values and sends them with each action."""
    default = AnswerSettings()
    controls: dict[str, Any] = {
        "system": gr.Textbox(label="System prompt", lines=2, placeholder="Optional"),
        "max_tokens": gr.Slider(16, 2048, default.max_tokens, step=16, label="Longest answer"),
        "temperature": gr.Slider(0, 2, default.temperature, step=0.05, label="Temperature"),
        "top_p": gr.Slider(0.05, 1, default.top_p, step=0.05, label="Top-p"),
        "top_k": gr.Slider(0, 200, default.top_k, step=1, label="Top-k"),
        "repetition_penalty": gr.Slider(
            1, 2, default.repetition_penalty, step=0.05, label="Repetition penalty"
        ),
        "seed": gr.Textbox(label="Seed", placeholder="Random", max_lines=1),
        "stop": gr.Textbox(label="Stop strings", lines=2, placeholder="One per line"),
    }
    module = 'await import(new URL("page/assets/js/settings.js", document.baseURI))'
    names, components = list(controls), list(controls.values())
    gr.on(
        [control.change for control in components],
        inputs=components,
        fn=None,
        js=f"async (...values) => ({module}).remember({names}, values)",
        api_visibility="private",
    )
    page.load(
        None,
        outputs=components,
        js=f"async () => ({module}).recall({names})",
        api_visibility="private",
    )
