"""What genbags stores: run folders, models and registries, with their file names and versions."""
