"""What `run` and `chat` share: the agent, its settings and approvals, and its conversation."""
