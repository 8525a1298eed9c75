"""Loads the files of SOL-ExecBench, flashinfer-bench and GPU MODE as they are."""
