"""Starts the web app. The same as `frametalk serve`, with the same options."""

import sys

from ui.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
