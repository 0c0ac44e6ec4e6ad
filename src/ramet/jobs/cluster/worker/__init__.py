"""The side of a cluster run that Dask's workers execute."""
