"""What `bench sweep` finds: the fastest arm at each point, and the load that an arm can hold."""
