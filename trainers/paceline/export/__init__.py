"""What does Unity get?"""
