"""Dense rows on an NVIDIA GPU. This needs the `cuda` extra."""
