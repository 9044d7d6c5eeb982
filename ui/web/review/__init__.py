"""The review pages. They are plain HTML on the same server, so they work without Gradio or a model."""
