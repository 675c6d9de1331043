"""The networks. Shapes: B users, L history (newest first), N candidates, D width, K rates.

B is absent in the exported graph, which serves one user.
"""
