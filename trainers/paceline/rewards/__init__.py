"""What is rewarded?"""
