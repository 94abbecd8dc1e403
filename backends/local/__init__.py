"""What the engines in this process share: weights, kernels, caches and taking turns."""
