"""Experiments: from a file to cases, through Dask, to one table."""
