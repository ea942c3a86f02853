"""Tables, in frames and in files: what their columns hold, and how those become X.

Only the modules that read files or polars frames import polars, so pandas frames do without it.
"""
