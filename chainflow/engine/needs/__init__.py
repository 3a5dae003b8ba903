"""Make runs wait for the instances that they need, let them go when those succeed, and track what is stale."""
