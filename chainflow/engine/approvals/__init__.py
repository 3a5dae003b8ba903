"""Ask people for approval, and keep the count of what they decide."""
