"""How is a gradient step recorded and replayed?"""
