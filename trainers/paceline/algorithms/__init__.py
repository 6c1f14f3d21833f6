"""What is the maths?"""
