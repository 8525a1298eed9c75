"""What differs between two versions of the same benchmarks, and whether that is a regression."""
