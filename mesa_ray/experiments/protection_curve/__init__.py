"""At which λ does protection break?"""
