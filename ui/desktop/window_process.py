"""The window's process: `python window.py ASSETS STORAGE`. It prints "open", and then obeys its input."""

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
            _mend_qt(window.native)

    def obey() -> None:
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
    threading.Thread(target=obey, daemon=True).start()
    webview.start(private_mode=False, storage_path=storage, icon=str(assets / "icon.ico"))


def _mend_qt(native: Any) -> None:
    """pywebview saves downloads and grants the camera by calls that Qt 6 no longer has."""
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

    def decide(permission: Any) -> None:
        if permission.permissionType().name.startswith(("Media", "Clipboard")):
            permission.grant()
        else:
            permission.deny()

    page = native.webview.page()
    native.profile.downloadRequested.disconnect()
    native.profile.downloadRequested.connect(save)
    page.featurePermissionRequested.disconnect()
    page.permissionRequested.connect(decide)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
