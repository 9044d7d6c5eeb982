"""Compiles a checkpoint ahead of time for AWS Inferentia2."""
