"""Provider-independent handling of paid jobs: submission, storage, cost and budget."""
