"""Events and item changes from Kafka."""
