"""As much of pycuda as the example applications use, on the fake driver."""
