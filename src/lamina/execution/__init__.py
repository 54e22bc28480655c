"""Running a network: feeds, tasks, the compiler, prediction and streams."""
