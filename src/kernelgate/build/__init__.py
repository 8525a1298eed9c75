"""Compiles C++ and CUDA sources into cached libraries."""
