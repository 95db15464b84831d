"""Threads, dask, devices, compilation and messages: what every layer above needs in order to run."""
