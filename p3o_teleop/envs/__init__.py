"""The environments: both engines behind Gymnasium's interface, and what drives them."""
