"""Recording what is used of quotas."""
