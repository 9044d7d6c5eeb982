"""The page: Gradio Blocks on FastAPI."""

import os

# Read when Gradio is imported, as well as by Blocks.
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
