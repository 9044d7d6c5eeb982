"""`frametalk recover` gives a way back to chats whose browser cookie is gone."""

from contextlib import closing
from datetime import datetime
from typing import Annotated

from pipeline import Settings
from pipeline.services import Services
from pipeline.transfer import browsers, holdings
from ui.cli.options import option, options_for
from ui.cli.terminal import print_aside, printable
from ui.server.recovery import VALID_SECONDS, recovery_token

SHOWN_TITLES = 3


@options_for("settings", Settings, "home")
def recover(
    address: Annotated[
        str, option("address", "The address at which you open the page.")
    ] = "http://127.0.0.1:7860",
    *,
    settings: Settings,
) -> None:
    """List the browsers that have chats or reviews here, each with a link that recovers them.

    Opening a link while the server runs moves them to the browser, or the account, that opens it.
    """
    with closing(Services(settings)) as services:
        found = [
            (owner, held)
            for owner in browsers(services.database)
            if (held := holdings(services.database, owner))
        ]
        for owner, held in found:
            print(held)
            for chat in services.chats.summaries(owner, SHOWN_TITLES):
                print(printable(f"  {datetime.fromtimestamp(chat.updated):%Y-%m-%d %H:%M}  {chat.title}"))
            print(printable(f"  {address.rstrip('/')}/?recover={recovery_token(settings.home, owner)}\n"))
    advice = f"Open a link within {VALID_SECONDS // 60} minutes, in the browser that should have those chats."
    print_aside(advice if found else f"No browser has chats in {settings.home}.")
