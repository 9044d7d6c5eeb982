"""The back ends that run a model's vision encoder and decoder.

They implement `pipeline.engine.contracts`. Each back end is imported only when it is used.
"""
