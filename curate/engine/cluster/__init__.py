"""Where tasks run: a Dask cluster that is embedded, already there, or started on Slurm."""
