"""The rows of lazyfuse_bench for PyTorch and JAX, with a module for each set."""
