"""What every arm on a server shares: its address, its connections and its first checks."""
