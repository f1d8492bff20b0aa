"""The trainer service: a server that is free of torch, with a worker and a preview process."""
