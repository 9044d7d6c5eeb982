"""Turns research checkpoints into ordinary transformers checkpoints.

Assembly merges a LoRA, adds delta weights and converts the original LLaVA layout. It reads tensors one at a
time and writes them in shards, so the model does not have to fit in memory.
"""
