"""What a worker knows of items, whatever the model: attributes, trend and links."""
