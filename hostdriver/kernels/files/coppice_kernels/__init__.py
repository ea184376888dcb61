"""The Jupyter kernels of code-interpreter-v1. They are not offered to other programs."""
