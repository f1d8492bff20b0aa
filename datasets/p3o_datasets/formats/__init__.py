"""Other tools' formats. Each module reads `Found` laps, writes episodes, or does both."""
