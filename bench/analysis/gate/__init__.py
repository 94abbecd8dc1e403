"""What `bench check` finds: whether a run has regressed from its baseline or its history."""
