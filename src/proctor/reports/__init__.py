"""Rendering results. Text from users, tasks and agents stays text in every form."""
