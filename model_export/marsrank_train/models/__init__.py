"""The networks. Shapes: B users, L history (newest first), N candidates, D width, K rates."""
