"""The Gymnasium faces of Box2D and of the fast simulator."""
