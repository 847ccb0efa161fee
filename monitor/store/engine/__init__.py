"""Opening SQLite or PostgreSQL, their transactions, and the tables."""
