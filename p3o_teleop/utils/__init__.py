"""Files, the console, processes, plug-ins and numba."""
