"""What happens next in training?"""
