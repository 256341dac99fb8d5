"""One reconcile of one owner, from the journal to the status write."""
