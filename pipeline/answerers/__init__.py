"""Answerers take a conversation and stream events. There is one for each way of running a model."""
