"""The PyTorch back end, for CUDA, Apple's MPS and the CPU. It quantizes with bitsandbytes."""
