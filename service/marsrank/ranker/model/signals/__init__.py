"""What the live catalogue says of each candidate. Each family of `signal_table` has its kernels here."""
