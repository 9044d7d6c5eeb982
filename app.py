"""Starts the web app. This is the same as `frametalk serve`, and takes the same options."""

import sys

from ui.cli import main

if __name__ == "__main__":
    main(["serve", *sys.argv[1:]])
