"""Who answers a call: what a certificate covers, the decision, and the audit that checks it."""
