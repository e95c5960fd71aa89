"""The scheduler: it decides which job starts where, and says why the others wait."""
