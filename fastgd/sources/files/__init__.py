"""Tables on disk, read a chunk at a time. This needs the `files` extra."""
