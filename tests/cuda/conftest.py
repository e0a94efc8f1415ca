from cuda_sources import compiled, folder  # noqa: F401
