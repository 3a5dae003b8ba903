"""Look ahead: gather the runs that are live or to come, plan them, and warn of the deadlines in danger."""
