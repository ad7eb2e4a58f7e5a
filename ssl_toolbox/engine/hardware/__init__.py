"""The device, its kernels, threads, precision and compilation."""
