"""All of Ray. Import the other modules only inside `connection.connect`: Ray reads its settings on import."""
