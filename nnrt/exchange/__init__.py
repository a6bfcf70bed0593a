"""Other tools' formats: export and import."""
