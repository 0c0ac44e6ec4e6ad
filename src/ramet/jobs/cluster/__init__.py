"""Running a map's items on a Dask cluster."""
