"""The one episode runner, and the probe slate and intervention battery that feed it."""
