"""Learning. It sees pixels, actions, rewards and episode ends, and does no I/O."""
