"""Watch and look after a whole workspace."""
