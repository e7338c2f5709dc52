"""Run models: cut a job into blocks, hand them to threads, and merge what comes back."""
