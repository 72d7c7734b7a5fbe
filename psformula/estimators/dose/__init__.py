"""The estimators' versions for a dose."""
