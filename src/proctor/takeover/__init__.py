"""Handing a task from a student model to a teacher, and making training data of the result."""
