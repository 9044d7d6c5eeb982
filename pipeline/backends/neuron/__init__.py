"""The AWS Inferentia2 back end. Its graphs have fixed shapes and no state; the KV cache is on the host."""
