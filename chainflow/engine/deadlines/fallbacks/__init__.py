"""Start the fallback that a deadline's alert names, and with `stop: true` have it take the late run's place."""
