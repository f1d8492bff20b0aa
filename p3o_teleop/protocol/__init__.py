"""How windows and the trainer service talk: messages, addresses and keys."""
