"""What a long-running service needs: tasks, election, listeners, policy reload and log output."""
