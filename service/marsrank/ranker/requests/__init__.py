"""What callers ask and are answered, and the form in which the ranker takes it."""
