"""The screens of the application: Home, Drive, Correct, Watch and Replay."""
