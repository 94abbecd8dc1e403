"""`bench serve`: a gateway to a provider, or an arm behind OpenAI's and System One's APIs."""
