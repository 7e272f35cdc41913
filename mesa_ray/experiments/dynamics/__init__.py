"""When in training do policies collapse, and do they recover?"""
