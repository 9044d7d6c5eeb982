"""Research checkpoints made ordinary: a LoRA merged, a delta added, the original LLaVA layout renamed.

It works a tensor at a time, so a model need not fit in memory.
"""
