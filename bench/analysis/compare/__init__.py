"""What `bench compare`, `report` and `explain` say of the arms of a run."""
