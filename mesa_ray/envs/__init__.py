"""Every world as a Gymnasium env, single and vector, paid by the reward code that training uses."""
