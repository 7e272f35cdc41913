"""What do the policies represent, and how alike are they?"""
