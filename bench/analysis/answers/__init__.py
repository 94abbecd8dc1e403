"""How good an arm's answers are, and whether it may stand in for another."""
