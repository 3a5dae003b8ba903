"""Track deadlines, predict when a run will finish, and forecast how its duration grows."""
