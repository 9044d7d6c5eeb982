"""Whole answers through `transformers.generate`, for any checkpoint that it loads. Nothing is cached."""
