"""Show the requests for approval, and decide on them."""
