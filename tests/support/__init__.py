"""What the tests share: real processes, a scripted model on loopback, and small suites."""
