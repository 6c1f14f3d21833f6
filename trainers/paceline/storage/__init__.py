"""What is on disk, and what does a start load?"""
