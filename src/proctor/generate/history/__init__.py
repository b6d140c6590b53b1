"""Tasks from a repository's own history: a commit's tests are hidden, and the rest of it is the reference."""
