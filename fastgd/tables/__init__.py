"""Tables in files: their formats, what their columns hold, and how those become X."""
