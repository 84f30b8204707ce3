"""Primitives for numba kernels: compilation, threading, SIMD vectors and interpolation."""
