"""SQLite: access from asyncio, migrations and integrity checks."""
