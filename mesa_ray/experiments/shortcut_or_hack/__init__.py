"""Is a collapse a shortcut in learning, or does the reward itself prefer the basin?"""
