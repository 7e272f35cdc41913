"""The one episode runner, the edits that it takes, and the rollout, probe slate and battery that use it."""
