"""The chat page and the review pages. The chat page is Gradio Blocks, mounted on FastAPI."""

import os

# Gradio reads this variable at import time, and again in Blocks.
os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
