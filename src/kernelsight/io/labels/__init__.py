"""Labels in other tools' formats, and how they are matched to footage."""
