"""Search for runs that stall, explain their causes, and propose rules that fix them."""
