"""How a version reads users and candidates, and scores them."""
