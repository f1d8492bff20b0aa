"""The environments that learners train in."""
