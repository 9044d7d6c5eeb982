"""Runs the desktop window: `python window_process.py ASSETS STORAGE`.

The process prints "open" once the window is up. It then reads JSON messages from standard input, one per
line, each with a URL or an error to show. The window closes when the input ends.
"""

import html
import json
import sys
import threading
from pathlib import Path
from typing import Any

import webview


def main(assets: Path, storage: str) -> None:
    def notice(text: str) -> str:
        return (assets / "templates" / "notice.html").read_text("utf-8").replace("TEXT", html.escape(text))

    window: Any = webview.create_window(
        "Frametalk", html=notice("Starting"), width=1280, height=820, min_size=(380, 520), text_select=True
    )

    def prepare() -> None:
        if webview.renderer == "qtwebengine":
            _patch_qt(window.native)

    def read_messages() -> None:
        window.events.loaded.wait()
        print("open", flush=True)
        for message in map(json.loads, sys.stdin):
            if "url" in message:
                window.load_url(message["url"])
            else:
                window.load_html(notice(message["error"]))
        window.destroy()

    webview.settings["ALLOW_DOWNLOADS"] = True
    webview.settings["ALLOW_FILE_URLS"] = False
    window.events.before_show += prepare
    threading.Thread(target=read_messages, daemon=True).start()
    webview.start(private_mode=False, storage_path=storage, icon=str(assets / "icon.ico"))


def _patch_qt(native: Any) -> None:
    """Replace pywebview's download and permission handlers, which use calls that Qt 6 does not have."""
    from qtpy.QtCore import QStandardPaths
    from qtpy.QtWidgets import QFileDialog

    def save(download: Any) -> None:
        folder = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.DownloadLocation)
        chosen, _ = QFileDialog.getSaveFileName(
            native, "Save", str(Path(folder, download.suggestedFileName()))
        )
        if chosen:
            download.setDownloadDirectory(str(Path(chosen).parent))
            download.setDownloadFileName(Path(chosen).name)
            download.accept()

    def on_permission_request(permission: Any) -> None:
        if permission.permissionType().name.startswith(("Media", "Clipboard")):
            permission.grant()
        else:
            permission.deny()

    page = native.webview.page()
    native.profile.downloadRequested.disconnect()
    native.profile.downloadRequested.connect(save)
    page.featurePermissionRequested.disconnect()
    page.permissionRequested.connect(on_permission_request)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
