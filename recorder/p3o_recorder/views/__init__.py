"""What the windows show. A view draws the state that it is given, and changes none of it."""
