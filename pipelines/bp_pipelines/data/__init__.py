"""From a user's files to encoded rows."""
