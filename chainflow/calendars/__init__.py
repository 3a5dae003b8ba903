"""Parse and evaluate schedules: cron lines and Oracle's calendar expressions. The entry point is `schedule`."""
