"""Play a run through the real deciding function, without running any step."""
