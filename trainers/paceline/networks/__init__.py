"""What are the networks made of?"""
