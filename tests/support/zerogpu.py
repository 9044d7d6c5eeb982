"""Runs `python app.py` under the real `spaces` package, on a machine that need not have a GPU.

Only the package's two calls into CUDA are stubbed. It still patches torch, requests a GPU over HTTP, and
forks.
"""

import runpy
from pathlib import Path

import torch

if __name__ == "__main__":
    torch.version.cuda = torch.version.cuda or "13.0"  # which `spaces` reads on import
    import spaces

    spaces.zero.torch.init = lambda uuid: None
    spaces.zero.torch.move = lambda callback: None
    runpy.run_path(str(Path(__file__).parents[2] / "app.py"), run_name="__main__")
