"""From settings and a suite to a plan. Bad input is found here, before anything is spent."""
