"""The same objectives on a CPU, by compiled kernels that run in threads."""
