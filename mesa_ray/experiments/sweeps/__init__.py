"""Where does protection break along any other numeric key, or two of them?"""
