"""These modules parse text into typed values, and encode values as text, without altering them."""
