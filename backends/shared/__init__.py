"""What engines share wherever they run: scoring rules, grammars, and reading keys and answers."""
