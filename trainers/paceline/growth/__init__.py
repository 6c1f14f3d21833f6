"""How does a changed network keep its skill?"""
