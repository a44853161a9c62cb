"""One record type for each task: its field names, and how a row of a file becomes one."""
