"""What does a model do in a game, and what does it find there?"""
