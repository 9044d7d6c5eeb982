"""The ways in. They render what `pipeline.Chat` yields, and hold no model logic."""
