"""Records episodes into a store. Nothing here draws."""
