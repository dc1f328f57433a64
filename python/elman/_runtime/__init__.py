"""The C++ runtime from Python, through its C API.

A Triton model repository holds a copy of this package. So it imports NumPy (1 or 2), but neither PyTorch nor, when it
is told where the library is, the rest of Elman.
"""
