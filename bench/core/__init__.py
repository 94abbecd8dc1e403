"""The types that every other package uses: questions, answers, requests, errors and hashes."""
