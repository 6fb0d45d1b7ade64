"""What each deployment target accepts."""
