"""PyTorch on CUDA, Apple's MPS or the CPU, with bitsandbytes for quantization."""
