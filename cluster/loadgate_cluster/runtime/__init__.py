"""What a long-running service needs: background tasks, listeners, leader election and reloading the policy."""
