"""A user's table: reading it, understanding its columns, and fitting their encoding."""
