"""What does the page show?"""
