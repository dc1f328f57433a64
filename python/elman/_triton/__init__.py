"""Serving a model file with NVIDIA's Triton Inference Server."""
