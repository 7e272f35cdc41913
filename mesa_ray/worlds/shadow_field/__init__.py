"""ShadowField, the world of the published study: find a goal by its field, past a false basin in the reward."""
